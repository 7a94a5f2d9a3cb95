//! A script's text as a tree.
//!
//! Expressions live in one flat list and name each other by position, so a sum of 10,000 terms is
//! built and dropped without recursion. Everything that does recurse is held to [`MAX_NESTING`].

mod expression;
mod lexer;
mod literal;
mod parser;
mod primitives;
mod statement;

use gpuvm_kernel::Op;
use rustc_hash::FxHashSet;

use crate::diagnostic::Span;
pub use lexer::{is_bare, keyword, spelled, tokens};
pub use parser::{Parsed, Parts, parse_definitions, parse_formula, parse_parts, parse_script};
pub use primitives::OPERAND_NAMES;

/// How many blocks, brackets and operators may be waiting for their end at one place. A call, an
/// index and an `if` expression count twice, as they take about twice the stack.
pub const MAX_NESTING: u32 = 256;

/// Advice for a line that starts with an operator.
pub const CARRY_ON: &str = "to carry on the line above, end that with the operator";

/// Advice for a comment in another language's style.
pub const SLASHES: &str = "`//` divides; a comment starts with `#`";

/// A stretch of the source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SourceRange {
    pub start: u32,
    pub end: u32,
    /// The line that a trap here reports, from 1.
    pub line: u32,
}

impl SourceRange {
    pub fn whole(source: &str) -> Self {
        Self { start: 0, end: source.len() as u32, line: 1 }
    }

    pub fn span(self) -> Span {
        self.start as usize..self.end as usize
    }

    /// From the start of this to the end of `last`.
    pub fn to(self, last: Self) -> Self {
        Self { end: last.end, ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Name<'s> {
    /// Without backticks.
    pub text: &'s str,
    pub site: SourceRange,
}

#[derive(Debug, Default)]
pub struct Tree<'s> {
    pub exprs: Vec<Expr<'s>>,
    lists: Vec<ExprId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct ExprId(u32);

impl ExprId {
    /// Where it is in [`Tree::exprs`].
    pub fn position(self) -> usize {
        self.0 as usize
    }
}

/// Arguments, indices or elements.
#[derive(Clone, Copy, Debug, Default)]
pub struct List {
    start: u32,
    end: u32,
}

impl<'s> std::ops::Index<ExprId> for Tree<'s> {
    type Output = Expr<'s>;
    fn index(&self, id: ExprId) -> &Expr<'s> {
        &self.exprs[id.position()]
    }
}

impl std::ops::Index<List> for Tree<'_> {
    type Output = [ExprId];
    fn index(&self, list: List) -> &[ExprId] {
        &self.lists[list.start as usize..list.end as usize]
    }
}

impl<'s> Tree<'s> {
    /// The `a` of `a[i].x`.
    pub fn root(&self, mut id: ExprId) -> Option<Name<'s>> {
        loop {
            match self[id].kind {
                ExprKind::Name(text) => return Some(Name { text, site: self[id].site }),
                ExprKind::Index(base, _) | ExprKind::Field(base, _) => id = base,
                _ => return None,
            }
        }
    }
}

#[derive(Debug)]
pub struct Expr<'s> {
    pub kind: ExprKind<'s>,
    pub site: SourceRange,
}

#[derive(Debug)]
pub enum ExprKind<'s> {
    Integer(i128),
    /// Rounded to each type straight from the digits.
    Float(f32, f64),
    Bool(bool),
    Text(String),
    Name(&'s str),
    Unary(Unary, ExprId),
    Binary(Binary, ExprId, ExprId),
    /// `a < b <= c`.
    Compare(ExprId, Vec<(Relation, ExprId)>),
    Call(ExprId, List),
    /// `name = value`, as an argument.
    Named(Name<'s>, ExprId),
    Index(ExprId, List),
    /// The `:` of `x[:, 0]`, which only a formula of `eval` can hold.
    WholeAxis,
    Field(ExprId, Name<'s>),
    /// `[a, b, c]`.
    List(List),
    /// `(value, condition)`, a piece of a `Piecewise`, which only a formula can hold.
    Pair(ExprId, ExprId),
    If(ExprId, Box<[Arm<'s>; 2]>),
    /// `try(fuel = 10) call else fallback`.
    Try {
        fuel: Option<ExprId>,
        call: ExprId,
        fallback: ExprId,
    },
}

/// One side of an `if` expression. It assigns to nothing, so no variable changes in the middle
/// of an expression.
#[derive(Debug)]
pub struct Arm<'s> {
    pub declarations: Block<'s>,
    pub value: ExprId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    Plus,
    Minus,
    Invert,
    Not,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Arithmetic(Op),
    /// `@`.
    Product,
    And,
    Or,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Relation {
    /// Its instruction, and whether that takes the operands the other way round.
    pub fn operation(self) -> (Op, bool) {
        match self {
            Self::Equal => (Op::Eq, false),
            Self::Unequal => (Op::Ne, false),
            Self::Less => (Op::Lt, false),
            Self::AtMost => (Op::Le, false),
            Self::Greater => (Op::Lt, true),
            Self::AtLeast => (Op::Le, true),
        }
    }
}

pub type Block<'s> = Vec<Stmt<'s>>;

#[derive(Debug)]
pub struct Stmt<'s> {
    pub kind: StmtKind<'s>,
    /// Its first token.
    pub site: SourceRange,
}

impl<'s> Stmt<'s> {
    pub fn declared_name(&self) -> Option<Name<'s>> {
        match &self.kind {
            StmtKind::Declare(Declaration { name, .. })
            | StmtKind::Struct(name, _)
            | StmtKind::Primitives(name, ..) => Some(*name),
            StmtKind::Function(function) => Some(function.name),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub enum StmtKind<'s> {
    /// A library's path, and where that is written.
    Use(String, SourceRange),
    Declare(Declaration<'s>),
    Struct(Name<'s>, Vec<(Name<'s>, TypeExpr<'s>)>),
    Function(Box<Function<'s>>),
    /// A set's name and its members.
    Primitives(Name<'s>, Vec<Primitive<'s>>),
    /// `target = value`, or with an operation, `target += value`.
    Assign(ExprId, Option<Op>, ExprId),
    Expr(ExprId),
    /// The `if` and each `else if`, then the `else`.
    If(Vec<(ExprId, Block<'s>)>, Option<Block<'s>>),
    While(ExprId, Block<'s>),
    For(Vec<Range<'s>>, Block<'s>),
    Parallel(Parallel<'s>),
    Break,
    Continue,
    Return(Option<ExprId>),
}

#[derive(Debug)]
pub struct Declaration<'s> {
    pub keyword: Keyword,
    pub name: Name<'s>,
    pub ty: Option<TypeExpr<'s>>,
    pub value: Option<ExprId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keyword {
    In,
    Out,
    InOut,
    Param,
    Const,
    Let,
    Var,
}

/// `f32`, `vec3[h, w]` or `i32[..n]`.
#[derive(Clone, Copy, Debug)]
pub struct TypeExpr<'s> {
    pub name: Name<'s>,
    pub sizes: List,
    /// Whether `..` stands before its size.
    pub is_list: bool,
    pub site: SourceRange,
}

#[derive(Debug)]
pub struct Function<'s> {
    pub name: Name<'s>,
    pub params: Vec<(Name<'s>, TypeExpr<'s>)>,
    /// For each parameter.
    pub modes: Vec<Mode>,
    pub result: Option<TypeExpr<'s>>,
    /// For an `extern fn`, the size of its table, if it has one.
    pub external: Option<List>,
    /// Whether an interface leaves its body to the library's bytecode.
    pub is_import: bool,
    /// Empty for that, and for an `extern fn`.
    pub definition: Definition<'s>,
}

/// The word before a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Plain,
    /// An array that is not written.
    In,
    /// A value whose changes the caller gets.
    InOut,
}

/// An operator or a function's name, as a member of a set of primitives.
#[derive(Debug)]
pub struct Primitive<'s> {
    pub text: &'s str,
    pub site: SourceRange,
    pub is_name: bool,
    /// It applied to one, two and three of [`OPERAND_NAMES`], as far as the syntax allows.
    pub applied: [Option<ExprId>; 3],
    /// The negative of the first operand, which `neg` stands for.
    pub negation: ExprId,
}

/// A function's body.
#[derive(Debug, Default)]
pub struct Definition<'s> {
    pub block: Block<'s>,
    /// The names that it assigns to.
    pub assigned: FxHashSet<&'s str>,
    /// The positions of its expressions in [`Tree::exprs`].
    pub exprs: std::ops::Range<usize>,
    /// The braces.
    pub start: SourceRange,
    pub end: SourceRange,
}

/// What is supplied for an `extern fn`.
#[derive(Debug)]
pub enum Supplied<'s> {
    Formula(ExprId),
    Block(Definition<'s>),
}

/// A stage.
#[derive(Debug)]
pub struct Parallel<'s> {
    /// Whether its writer says that no two of its items collide.
    pub is_disjoint: bool,
    pub ranges: Vec<Range<'s>>,
    pub block: Block<'s>,
}

/// `counter in start..end by step`.
#[derive(Debug)]
pub struct Range<'s> {
    pub counter: Name<'s>,
    pub start: ExprId,
    pub end: ExprId,
    pub is_inclusive: bool,
    pub step: Option<ExprId>,
}
