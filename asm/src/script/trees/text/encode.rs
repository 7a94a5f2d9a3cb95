//! A formula as a tree. The walk has its own stack, since a long sum is a deep tree.

use gpuvm_kernel::{Op, Scalar};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::{Codec, Encoded, Literal, Meaning, NEGATION, RELATIONS};
use crate::Diagnostic;
use crate::diagnostic::counted;
use crate::script::arithmetic::Rule;
use crate::script::builtin::{self, Builtin};
use crate::script::operator;
use crate::script::syntax::{
    self, Binary, Declaration, ExprId, ExprKind, Keyword, SourceRange, Stmt, StmtKind, Supplied,
    Tree, Unary,
};
use crate::script::trees::MAX_NODES;

/// Each use of a `let` is walked again, so a short text can stand for a huge tree.
const MAX_VISITS: u32 = 16 * MAX_NODES;

enum Task<'s> {
    /// An expression, and how many of the `let`s stand above it.
    Enter(ExprId, usize),
    /// Follows the operands of a node.
    Leave(Node<'s>),
    /// Follows an expression that has been given a type.
    Typed,
}

struct Node<'s> {
    name: &'s str,
    meaning: Meaning,
    arity: usize,
    /// `None` if the set lacks it, which does not matter if its operands are literals.
    token: Option<usize>,
    site: SourceRange,
    /// The tokens and the constants that come before it.
    start: (usize, usize),
}

struct Encoder<'a, 's> {
    codec: &'a Codec<'a>,
    syntax: &'s Tree<'s>,
    /// In a block, literals have a type from the start.
    is_block: bool,
    /// The position and the value of each `let`.
    lets: FxHashMap<&'s str, (usize, ExprId)>,
    tasks: Vec<Task<'s>>,
    /// For each subtree that waits for its parent, its value if it holds only literals.
    literals: Vec<Option<Literal>>,
    tree: Encoded,
}

impl Codec<'_> {
    /// `text` is a formula, or a block of `let`s and a `return`.
    pub fn encode(&self, text: &str) -> Result<Encoded, Vec<Diagnostic>> {
        let whole = SourceRange::whole(text);
        let mut parts =
            crate::stack::ensure_sufficient(|| syntax::parse_parts(text, &[], &[whole], &[]))?;
        let body = parts.bodies.remove(0)?;
        let is_block = matches!(body, Supplied::Block(_));
        let (lets, tasks, literals, tree) = Default::default();
        let encoder =
            Encoder { codec: self, syntax: &parts.tree, is_block, lets, tasks, literals, tree };
        encoder.walk(&body, whole).map_err(|error| vec![error])
    }
}

impl<'s> Encoder<'_, 's> {
    fn walk(mut self, body: &Supplied<'s>, whole: SourceRange) -> Result<Encoded, Diagnostic> {
        let root = match body {
            Supplied::Formula(root) => *root,
            Supplied::Block(definition) => self.read_block(&definition.block, definition.end)?,
        };
        self.tasks.push(Task::Enter(root, self.lets.len()));
        for _ in 0..MAX_VISITS {
            match self.tasks.pop() {
                Some(Task::Enter(id, visible)) => self.enter(id, visible)?,
                Some(Task::Leave(node)) => self.leave(node)?,
                Some(Task::Typed) => {
                    *self.literals.last_mut().expect("it follows a subtree") = None
                }
                None if self.tree.tokens.len() <= MAX_NODES as usize => return Ok(self.tree),
                None => break,
            }
        }
        Err(Diagnostic::error(whole.span(), format!("a tree may have at most {MAX_NODES} nodes")))
    }

    /// Notes the `let`s, and gives what is returned.
    fn read_block(&mut self, block: &[Stmt<'s>], end: SourceRange) -> Result<ExprId, Diagnostic> {
        let mut site = end;
        for (position, statement) in block.iter().enumerate() {
            site = statement.site;
            match statement.kind {
                StmtKind::Declare(Declaration {
                    keyword: Keyword::Let,
                    name,
                    ty: None,
                    value: Some(value),
                }) if self.lets.insert(name.text, (position, value)).is_none() => {}
                StmtKind::Return(Some(value)) if position + 1 == block.len() => return Ok(value),
                _ => break,
            }
        }
        let message = "a tree's block may hold only `let`s of new names, and then a `return`";
        Err(Diagnostic::error(site.span(), message))
    }

    fn enter(&mut self, id: ExprId, visible: usize) -> Result<(), Diagnostic> {
        let (syntax, ty) = (self.syntax, self.codec.ty());
        let site = syntax[id].site;
        let operation = |op| (operator::symbol(op), Meaning::BuiltIn(Rule::Op(op)));
        let ((name, meaning), operands): (_, SmallVec<[ExprId; 3]>) = match syntax[id].kind {
            ExprKind::Integer(value) => return self.integer(value, site),
            ExprKind::Float(_, value) => return self.float(value, site),
            ExprKind::Name(name) => return self.name(name, site, visible),
            ExprKind::Unary(Unary::Plus, operand) => {
                return self.enter_next([Task::Enter(operand, visible)]);
            }
            ExprKind::Unary(Unary::Minus, operand) => {
                if let Some(value) = self.number(operand) {
                    return self.float(-value, site);
                }
                ((NEGATION, operation(Op::Neg).1), smallvec![operand])
            }
            ExprKind::Unary(Unary::Invert, operand) => (operation(Op::Not), smallvec![operand]),
            ExprKind::Binary(Binary::Arithmetic(op), a, b) => (operation(op), smallvec![a, b]),
            ExprKind::Compare(a, ref links) if let [(relation, b)] = links[..] => {
                let row = RELATIONS.iter().find(|row| row.1 == relation).expect("it has them all");
                ((row.0, Meaning::Comparison(relation)), smallvec![a, b])
            }
            ExprKind::Call(callee, args) if let ExprKind::Name(name) = syntax[callee].kind => {
                if let [operand] = syntax[args]
                    && name == ty.name()
                {
                    return self.enter_next([Task::Typed, Task::Enter(operand, visible)]);
                }
                ((name, self.callee(name, syntax[args].len(), site)?), syntax[args].into())
            }
            _ => {
                let help = "a tree holds numbers, inputs and its set's primitives";
                return Err(
                    Diagnostic::error(site.span(), "a tree cannot hold this").with_help(help)
                );
            }
        };
        let is_named = |token: usize| self.codec.set.primitives[token].name == name;
        let is_it = |&token: &usize| {
            self.codec.meanings[token] == meaning
                && (meaning != Meaning::Function || is_named(token))
        };
        let token = (0..self.codec.meanings.len()).find(is_it);
        let start = (self.tree.tokens.len(), self.tree.constants.len());
        self.tree.tokens.push(token.unwrap_or_default());
        self.tasks.push(Task::Leave(Node {
            name,
            meaning,
            arity: operands.len(),
            token,
            site,
            start,
        }));
        self.enter_next(operands.into_iter().rev().map(|operand| Task::Enter(operand, visible)))
    }

    /// The last of `tasks` is done first.
    fn enter_next(&mut self, tasks: impl IntoIterator<Item = Task<'s>>) -> Result<(), Diagnostic> {
        self.tasks.extend(tasks);
        Ok(())
    }

    fn leave(&mut self, node: Node) -> Result<(), Diagnostic> {
        let operands = self.literals.drain(self.literals.len() - node.arity..);
        let operands: Option<SmallVec<[Literal; 3]>> = operands.collect();
        let folded = operands.and_then(|it| self.codec.fold(node.meaning, &it));
        match (node.token, folded) {
            (None, None) => return Err(self.lacking(node.name, node.site)),
            (Some(_), None | Some((_, true))) => {}
            (_, Some((literal, _))) => {
                self.tree.tokens.truncate(node.start.0);
                self.tree.constants.truncate(node.start.1);
                self.push_constant(literal.typed);
            }
        }
        let is_open = matches!(node.meaning, Meaning::BuiltIn(_));
        self.literals.push(folded.filter(|_| is_open).map(|(literal, _)| literal));
        Ok(())
    }

    /// What `name` means in a call with `count` arguments.
    fn callee(&self, name: &str, count: usize, site: SourceRange) -> Result<Meaning, Diagnostic> {
        let own = self.codec.set.primitives.iter().position(|it| it.name == name);
        let (meaning, arity) = match (own, Meaning::of_built_in(name)) {
            (Some(at), _) => {
                (self.codec.meanings[at], self.codec.set.primitives[at].arity as usize)
            }
            (None, Some(meaning @ Meaning::BuiltIn(rule))) => (meaning, rule.arity()),
            _ => return Err(self.lacking(name, site)),
        };
        if count != arity {
            let message =
                format!("`{name}` takes {}, not {count}", counted(arity, "argument", "arguments"));
            return Err(Diagnostic::error(site.span(), message));
        }
        Ok(meaning)
    }

    fn lacking(&self, name: &str, site: SourceRange) -> Diagnostic {
        let set = self.codec.set;
        let names: Vec<&str> = set.primitives.iter().map(|it| &*it.name).collect();
        Diagnostic::error(site.span(), format!("`{}` has no primitive `{name}`", set.name))
            .with_help(format!("it is [{}]", names.join(", ")))
    }

    fn name(&mut self, name: &str, site: SourceRange, visible: usize) -> Result<(), Diagnostic> {
        if let Some(&(position, value)) = self.lets.get(name).filter(|it| it.0 < visible) {
            return self.enter_next([Task::Enter(value, position)]);
        }
        if let Some(position) = self.codec.input_positions.get(name) {
            self.tree.tokens.push(self.codec.meanings.len() + position);
            self.literals.push(None);
            return Ok(());
        }
        match builtin::find(name) {
            Some(Builtin::Number(value)) => self.float(value, site),
            _ => Err(Diagnostic::error(site.span(), format!("`{name}` is not one of the inputs"))),
        }
    }

    /// The value of a literal whose sign the parser leaves apart, which includes 0.
    fn number(&self, id: ExprId) -> Option<f64> {
        match self.syntax[id].kind {
            ExprKind::Float(_, value) => Some(value),
            ExprKind::Integer(0) if self.codec.ty().is_float() => Some(0.0),
            ExprKind::Name("inf") if !self.codec.input_positions.contains_key("inf") => {
                Some(f64::INFINITY)
            }
            _ => None,
        }
    }

    fn integer(&mut self, value: i128, site: SourceRange) -> Result<(), Diagnostic> {
        let ty = self.codec.ty();
        let typed = Scalar::from_integer(ty, value);
        if typed.as_integer().is_some_and(|it| it != value) {
            return Err(Diagnostic::error(site.span(), format!("{value} does not fit in `{ty}`")));
        }
        self.literal(Literal { double: value as f64, typed });
        Ok(())
    }

    fn float(&mut self, double: f64, site: SourceRange) -> Result<(), Diagnostic> {
        if !self.codec.ty().is_float() {
            let message = format!("expected `{}`, found a float", self.codec.ty());
            return Err(Diagnostic::error(site.span(), message));
        }
        self.literal(Literal { double, typed: self.codec.rounded(double) });
        Ok(())
    }

    fn literal(&mut self, literal: Literal) {
        self.push_constant(literal.typed);
        self.literals.push((self.codec.ty().is_float() && !self.is_block).then_some(literal));
    }

    fn push_constant(&mut self, value: Scalar) {
        self.tree.tokens.push(self.codec.first_constant() + self.tree.constants.len());
        self.tree.constants.push(value);
    }
}
