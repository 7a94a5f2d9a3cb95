//! A formula's free names, and which of a caller's columns, arrays and params they stand for.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Context, Reducer};
use crate::Diagnostic;
use crate::script::builtin::{self, Builtin};
use crate::script::notation::{ROW, numbered, without_subscripts};
use crate::script::scope::unknown_name;
use crate::script::syntax::{ExprId, ExprKind, Name, SourceRange, Stmt, StmtKind, Tree, keyword};
use crate::script::{MAX_ERRORS, MAX_SOURCE_BYTES, hints, prelude};

/// The names that a formula does not call, in order of first use. They are kept as places in its
/// source, which each method is given again, so that they can be cached without the syntax tree.
#[derive(Debug, PartialEq)]
pub struct FreeNames(Vec<FreeName>);

#[derive(Debug, PartialEq)]
struct FreeName {
    site: SourceRange,
    /// As in [`Need`].
    indexed_axes: Option<u64>,
    /// Whether it means something if the caller does not give it, as `pi` does.
    is_optional: bool,
    /// `x3`, if it is `x₃`.
    without_subscripts: Option<Box<str>>,
}

/// The operand that a free name stands for, and which part of it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Referent<'a> {
    Whole(&'a str),
    Column(&'a str, i32),
    Element(&'a str, i32),
}

impl<'a> Referent<'a> {
    pub(super) fn operand(self) -> &'a str {
        let (Self::Whole(name) | Self::Column(name, _) | Self::Element(name, _)) = self;
        name
    }
}

/// An array or param that a formula reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Need<'s> {
    pub name: &'s str,
    /// Whether the formula never indexes it. But for reductions, each element of the result then
    /// needs only the matching element of this.
    pub is_elementwise: bool,
    /// A bit for each axis that is given an index: 0b10 for `x[:, 0]`. The other axes broadcast.
    /// `None` if its uses differ in this, as in `x - x[0]`.
    pub indexed_axes: Option<u64>,
}

/// Whether `name` is one of the language's own constants, such as `pi`, and not just another tool's.
pub fn is_built_in(name: &str) -> bool {
    matches!(builtin::find(name), Some(Builtin::Number(_)))
}

impl FreeName {
    fn new(Name { text, site }: Name, indexed_axes: Option<u64>) -> Self {
        let constant = builtin::find(text).or_else(|| prelude::constant(text));
        let is_optional = matches!(constant, Some(Builtin::Number(_) | Builtin::Truth(_)));
        let without_subscripts = without_subscripts(text).map(Into::into);
        Self { site, indexed_axes, is_optional, without_subscripts }
    }

    fn spellings<'a>(&'a self, source: &'a str) -> impl Iterator<Item = &'a str> {
        [self.name(source).text].into_iter().chain(self.without_subscripts.as_deref())
    }

    fn referent<'a>(
        &'a self,
        source: &'a str,
        Context { notation, matrix, .. }: &'a Context,
        is_offered: impl Fn(&str) -> bool,
    ) -> Option<Referent<'a>> {
        let matrix = matrix.as_deref().filter(|&it| is_offered(it));
        for name in self.spellings(source) {
            if let Some(column) = notation.input(name) {
                let whole = is_offered(name).then_some(Referent::Whole(name));
                return matrix.map(|matrix| Referent::Column(matrix, column)).or(whole);
            } else if is_offered(name) {
                return Some(Referent::Whole(name));
            }
        }
        let (base, number) = numbered(self.name(source).text).filter(|_| !self.is_optional)?;
        let index = number - notation.dialect.first();
        let is_any_row = base.eq_ignore_ascii_case(ROW) && !is_offered(base);
        // Tools that print `X1` differ on which column it is.
        let is_unclear = base == ROW && notation.is_standard();
        match matrix.filter(|&it| (it == base || is_any_row) && !is_unclear) {
            // Once the columns have names, a number would be a second way to count them.
            Some(matrix) => notation.inputs.is_empty().then_some(Referent::Column(matrix, index)),
            None => is_offered(base).then_some(Referent::Element(base, index)),
        }
    }

    fn name<'s>(&self, source: &'s str) -> Name<'s> {
        let (start, end) = (self.site.start as usize, self.site.end as usize);
        let backtick = usize::from(source.as_bytes()[start] == b'`');
        Name { text: &source[start + backtick..end - backtick], site: self.site }
    }
}

impl FreeNames {
    /// Those of the formula that ends with `root`, but for what its `definitions` declare.
    pub(super) fn new(tree: &Tree, root: ExprId, definitions: &[Stmt]) -> Self {
        #[derive(Clone, Copy)]
        enum Usage {
            /// As the name of a function is.
            Unread,
            Read(Option<u64>),
        }
        let exprs = &tree.exprs[..=root.position()];
        let defined: FxHashMap<&str, &Stmt> =
            definitions.iter().filter_map(|it| Some((it.declared_name()?.text, it))).collect();
        let takes_array = |callee: &str, position: usize| match defined.get(callee) {
            Some(Stmt { kind: StmtKind::Function(function), .. }) => {
                function.params.get(position).is_some_and(|(_, ty)| !tree[ty.sizes].is_empty())
            }
            _ => matches!((callee, position), ("sample" | "len", 0)),
        };
        let mut usages = vec![Usage::Read(Some(0)); exprs.len()];
        let mut declared = FxHashSet::default();
        // An expression comes after its parts, so going backwards finds its own usage first.
        for (position, expr) in exprs.iter().enumerate().rev() {
            match &expr.kind {
                ExprKind::Index(base, indices) => {
                    let indices = tree[*indices].iter().rev().map(|&index| &tree[index].kind);
                    let is_index = indices.map(|kind| !matches!(kind, ExprKind::WholeAxis));
                    let axes = is_index.fold(0, |bits, it| bits << 1 | u64::from(it));
                    let is_outermost = matches!(usages[position], Usage::Read(Some(0)));
                    usages[base.position()] = Usage::Read(is_outermost.then_some(axes));
                }
                ExprKind::Call(callee, args) => {
                    usages[callee.position()] = Usage::Unread;
                    let ExprKind::Name(callee) = tree[*callee].kind else { continue };
                    for (at, arg) in tree[*args].iter().enumerate() {
                        if takes_array(callee, at) {
                            usages[arg.position()] = Usage::Read(None);
                        }
                        // The `None` of `axis=None` is no operand.
                        if let ExprKind::Named(Name { text: "axis" | "keepdims", .. }, word) =
                            tree[*arg].kind
                            && !defined.contains_key(callee)
                        {
                            usages[word.position()] = Usage::Unread;
                        }
                    }
                }
                ExprKind::If(_, arms) => {
                    let declarations = arms.iter().flat_map(|arm| &arm.declarations);
                    declared.extend(declarations.filter_map(Stmt::declared_name).map(|it| it.text));
                }
                _ => {}
            }
        }

        let mut names = Vec::<FreeName>::with_capacity(8);
        let mut positions = FxHashMap::with_capacity_and_hasher(8, <_>::default());
        for (expr, usage) in exprs.iter().zip(usages) {
            let (&ExprKind::Name(text), Usage::Read(indexed_axes)) = (&expr.kind, usage) else {
                continue;
            };
            if defined.contains_key(text) {
                continue;
            }
            let position = *positions.entry(text).or_insert_with(|| {
                let free = FreeName::new(Name { text, site: expr.site }, indexed_axes);
                names.push(FreeName {
                    is_optional: free.is_optional || declared.contains(text),
                    ..free
                });
                names.len() - 1
            });
            names[position].indexed_axes.take_if(|axes| Some(*axes) != indexed_axes);
        }
        Self(names)
    }

    /// The names of a formula that is only words, numbers, arithmetic and calls, found without
    /// parsing it. They are right if it parses at all. `None` for any other text.
    pub fn scan(source: &str) -> Option<Self> {
        const MOST_NAMES: usize = 32;
        let (bytes, mut names, mut end) = (source.as_bytes(), Vec::<FreeName>::new(), 0);
        let is_called = |end: usize| bytes[end..].trim_ascii_start().first() == Some(&b'(');
        while end < bytes.len().min(MAX_SOURCE_BYTES) {
            let start = end;
            end += 1;
            match bytes[start] {
                b')' if is_called(end) => return None,
                b' ' | b'+' | b'-' | b'*' | b'/' | b'^' | b'(' | b')' | b',' => continue,
                b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'0'..=b'9' => {}
                b'.' if bytes.get(end).is_some_and(u8::is_ascii_digit) => {}
                _ => return None,
            }
            let is_number = matches!(bytes[start], b'0'..=b'9' | b'.');
            while let Some(&byte) = bytes.get(end)
                && (byte.is_ascii_alphanumeric() || byte == b'_' || (is_number && byte == b'.'))
            {
                end += 1;
            }
            let word = &bytes[start..end];
            if is_number || names.iter().any(|known| bytes[known.site.span()] == *word) {
                continue;
            }
            let text = &source[start..end];
            if matches!(text, "sample" | "len")
                || keyword(text).is_some()
                || names.len() == MOST_NAMES
            {
                return None;
            }
            if !is_called(end) {
                let site = SourceRange { start: start as u32, end: end as u32, line: 1 };
                names.push(FreeName::new(Name { text, site }, Some(0)));
            }
        }
        (end == bytes.len()).then_some(Self(names))
    }

    /// What each stands for among the operands that are offered, if anything.
    pub(super) fn referents<'a, 's: 'a>(
        &'a self,
        source: &'s str,
        context: &'a Context,
        is_offered: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = (Name<'s>, Referent<'a>)> {
        let referent = move |free: &'a FreeName| free.referent(source, context, &is_offered);
        self.0.iter().filter_map(move |free| Some((free.name(source), referent(free)?)))
    }

    /// Every name that the formula might read, should the caller have it.
    pub fn candidates<'a>(
        &'a self,
        source: &'a str,
        context: &'a Context,
    ) -> impl Iterator<Item = &'a str> {
        let base = |free: &FreeName| numbered(free.name(source).text).map(|(base, _)| base);
        let names = self.0.iter().flat_map(move |free| free.spellings(source).chain(base(free)));
        context.matrix.as_deref().into_iter().chain(names)
    }

    /// Those of the names on offer that the formula reads, sorted.
    pub fn needs<'a>(
        &'a self,
        source: &'a str,
        context: &'a Context,
        offered: &[&str],
    ) -> Result<Vec<Need<'a>>, Vec<Diagnostic>> {
        let mut sorted = SmallVec::<[&str; 8]>::from_slice(offered);
        sorted.sort_unstable();
        let is_offered = |name: &str| sorted.binary_search(&name).is_ok();
        let (mut needs, mut errors) = (Vec::with_capacity(self.0.len()), Vec::new());
        for free in &self.0 {
            let own = free.name(source);
            let (name, indexed_axes) = match free.referent(source, context, is_offered) {
                Some(Referent::Whole(name)) => (name, free.indexed_axes),
                Some(Referent::Column(name, _)) => (name, Some(0b10)),
                Some(Referent::Element(name, _)) => (name, free.indexed_axes.map(|it| it << 1 | 1)),
                None if free.is_optional && context.notation.input(own.text).is_none() => continue,
                None if errors.len() == MAX_ERRORS => break,
                None => {
                    errors.push(unknown_input(own, context, offered));
                    continue;
                }
            };
            needs.push(Need { name, is_elementwise: indexed_axes == Some(0), indexed_axes });
        }
        needs.sort_unstable_by_key(|need| need.name);
        needs.dedup_by(|again, first| {
            let is_repeat = again.name == first.name;
            if is_repeat && again.indexed_axes != first.indexed_axes {
                (first.is_elementwise, first.indexed_axes) = (false, None);
            }
            is_repeat
        });
        if errors.is_empty() { Ok(needs) } else { Err(errors) }
    }
}

fn unknown_input(
    name: Name,
    Context { notation, matrix, .. }: &Context,
    offered: &[&str],
) -> Diagnostic {
    const SHOWN: usize = 12;
    let inputs = notation.inputs.keys().map(|it| &**it);
    let offered: Vec<&str> = inputs.chain(offered.iter().copied()).collect();
    let (mut error, offered) = (unknown_name(name, offered.iter().copied()), &offered[..]);
    if Reducer::named(name.text).is_some() {
        return error.with_help(format!("to reduce an array, call it: `{}(x)`", name.text));
    }
    let is_column = notation.input(name.text).is_some()
        || (!notation.is_standard() && numbered(name.text).is_some_and(|it| it.0 == ROW));
    if is_column && matrix.is_none() {
        let help = format!("it stands for a column, so give an array of two axes, called `{ROW}`");
        return error.with_help(help);
    }
    if matrix.is_none() && !offered.iter().any(|it| numbered(it).is_some()) {
        error.help = hints::in_formula(name.text, notation).or(error.help);
    }
    error.help.get_or_insert_with(|| match offered {
        [] => "no column, array or param was given".into(),
        _ if offered.len() > SHOWN => {
            format!("the names are `{}`, …", offered[..SHOWN].join("`, `"))
        }
        _ => format!("the names are `{}`", offered.join("`, `")),
    });
    error
}
