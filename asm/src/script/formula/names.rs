//! A formula's free names, and which of a caller's columns, arrays and params they stand for.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::Diagnostic;
use crate::script::builtin::{self, Builtin};
use crate::script::scope::unknown_name;
use crate::script::syntax::{ExprKind, Name, SourceRange, Stmt, Tree, keyword};
use crate::script::{MAX_ERRORS, MAX_SOURCE_BYTES};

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
}

/// An array or param that a formula reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Need<'s> {
    pub name: &'s str,
    /// Whether each element of the result needs only the matching element of this. If so, the
    /// formula can be run on a part of it at a time.
    pub is_elementwise: bool,
    /// A bit for each axis that is given an index: 0b10 for `x[:, 0]`. The other axes broadcast.
    /// `None` if its uses differ in this, as in `x - x[0]`.
    pub indexed_axes: Option<u64>,
}

/// The `x` and `3` of `x3`.
pub fn numbered(name: &str) -> Option<(&str, i32)> {
    let base = name.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((base, name[base.len()..].parse().ok()?)).filter(|_| !base.is_empty())
}

impl FreeName {
    fn name<'s>(&self, source: &'s str) -> Name<'s> {
        let (start, end) = (self.site.start as usize, self.site.end as usize);
        let backtick = usize::from(source.as_bytes()[start] == b'`');
        Name { text: &source[start + backtick..end - backtick], site: self.site }
    }
}

impl FreeNames {
    pub(super) fn new(tree: &Tree) -> Self {
        #[derive(Clone, Copy)]
        enum Usage {
            Called,
            Read(Option<u64>),
        }
        let mut usages = vec![Usage::Read(Some(0)); tree.exprs.len()];
        let mut declared = FxHashSet::default();
        // An expression comes after its parts, so going backwards finds its own usage first.
        for (position, expr) in tree.exprs.iter().enumerate().rev() {
            match &expr.kind {
                ExprKind::Index(base, indices) => {
                    let indices = tree[*indices].iter().rev().map(|&index| &tree[index].kind);
                    let is_index = indices.map(|kind| !matches!(kind, ExprKind::WholeAxis));
                    let axes = is_index.fold(0, |bits, it| bits << 1 | u64::from(it));
                    let is_outermost = matches!(usages[position], Usage::Read(Some(0)));
                    usages[base.position()] = Usage::Read(is_outermost.then_some(axes));
                }
                ExprKind::Call(callee, args) => {
                    usages[callee.position()] = Usage::Called;
                    if let (ExprKind::Name("sample"), [image, ..]) =
                        (&tree[*callee].kind, &tree[*args])
                    {
                        usages[image.position()] = Usage::Read(None);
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
        for (expr, usage) in tree.exprs.iter().zip(usages) {
            let (&ExprKind::Name(text), Usage::Read(indexed_axes)) = (&expr.kind, usage) else {
                continue;
            };
            let position = *positions.entry(text).or_insert_with(|| {
                let is_number = matches!(builtin::find(text), Some(Builtin::Number(_)));
                let is_optional = is_number || declared.contains(text);
                names.push(FreeName { site: expr.site, indexed_axes, is_optional });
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
            if text == "sample" || keyword(text).is_some() || names.len() == MOST_NAMES {
                return None;
            }
            if !is_called(end) {
                let site = SourceRange { start: start as u32, end: end as u32, line: 1 };
                let is_optional = matches!(builtin::find(text), Some(Builtin::Number(_)));
                names.push(FreeName { site, indexed_axes: Some(0), is_optional });
            }
        }
        (end == bytes.len()).then_some(Self(names))
    }

    /// Those that the caller must give, as they stand or without their numbers.
    pub(super) fn required<'s>(&self, source: &'s str) -> impl Iterator<Item = Name<'s>> {
        self.0.iter().filter(|free| !free.is_optional).map(|free| free.name(source))
    }

    /// Every name that the formula might read, should the caller have it.
    pub fn candidates<'s>(&self, source: &'s str) -> impl Iterator<Item = &'s str> {
        let names = self.0.iter().map(|free| free.name(source).text);
        names.flat_map(|name| [name].into_iter().chain(numbered(name).map(|(base, _)| base)))
    }

    /// Those of the names on offer that the formula reads, sorted.
    pub fn needs<'s>(
        &self,
        source: &'s str,
        offered: &[&str],
    ) -> Result<Vec<Need<'s>>, Vec<Diagnostic>> {
        let mut sorted = SmallVec::<[&str; 8]>::from_slice(offered);
        sorted.sort_unstable();
        let is_offered = |name| sorted.binary_search(&name).is_ok();
        let (mut needs, mut errors) = (Vec::with_capacity(self.0.len()), Vec::new());
        for free in &self.0 {
            let name = free.name(source);
            let (name, indexed_axes) = if is_offered(name.text) {
                (name.text, free.indexed_axes)
            } else if free.is_optional {
                continue;
            } else if let Some((base, _)) = numbered(name.text).filter(|it| is_offered(it.0)) {
                (base, free.indexed_axes.map(|axes| axes << 1 | 1))
            } else if errors.len() < MAX_ERRORS {
                errors.push(unknown_input(name, offered));
                continue;
            } else {
                break;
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

fn unknown_input(name: Name, offered: &[&str]) -> Diagnostic {
    const SHOWN: usize = 12;
    let mut error = unknown_name(name, offered.iter().copied());
    error.help.get_or_insert_with(|| match offered {
        [] => "no column, array or param was given".into(),
        _ if offered.len() > SHOWN => {
            format!("the names are `{}`, …", offered[..SHOWN].join("`, `"))
        }
        _ => format!("the names are `{}`", offered.join("`, `")),
    });
    error
}
