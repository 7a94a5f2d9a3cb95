//! Matching the names that users type with those that scripts and files have.

use crate::Result;

/// Names in backticks, as a phrase. A long list is cut short.
pub fn list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    const MOST: usize = 20;
    let quote = |name: S| format!("`{}`", name.as_ref().replace(char::is_control, " "));
    let mut names: Vec<String> = names.into_iter().map(quote).collect();
    if names.len() > MOST {
        let more = format!("{} more", names.len() - MOST + 1);
        names.splice(MOST - 1.., [more]);
    }
    match names.split_last() {
        None => "none".into(),
        Some((only, [])) => only.clone(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
    }
}

/// A count with its noun, such as `1 row` or `3 rows`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The positions of what `name` stands for: one of the `known` names, or the fields of a struct.
pub fn find(known: &NameIndex, name: &str) -> Vec<usize> {
    if let Some(exact) = known.exactly(name).next() {
        return vec![exact];
    }
    let prefix = format!("{name}.");
    let folded = fold(&prefix);
    let from = known.sorted.partition_point(|(other, _)| *other < folded);
    let near = known.sorted[from..].iter().take_while(|(other, _)| other.starts_with(&folded));
    let mut fields: Vec<usize> =
        near.map(|&(_, at)| at).filter(|&at| known.names[at].starts_with(&prefix)).collect();
    fields.sort_unstable();
    fields
}

/// As [`find`], among a script's `kind`s, of which `name` must be one.
pub fn select(known: &NameIndex, name: &str, kind: &str) -> Result<Vec<usize>> {
    let fields = find(known, name);
    if fields.is_empty() {
        let are = if known.names.len() == 1 { "is only" } else { "are" };
        return Err(mistake!("there is no {kind} `{name}`; there {are} {}", list(&known.names)));
    }
    Ok(fields)
}

/// Whether two names are the same but for letter case and runs of spaces.
pub fn alike(a: &str, b: &str) -> bool {
    fold(a) == fold(b)
}

fn fold(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
}

/// A list of names, in which one is found without looking at them all.
#[derive(Default)]
pub struct NameIndex {
    names: Vec<String>,
    /// Each name in lower case, with its position.
    sorted: Vec<(String, usize)>,
}

impl NameIndex {
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let names: Vec<String> = names.into_iter().map(|name| name.as_ref().into()).collect();
        let mut sorted: Vec<_> = names.iter().map(|name| fold(name)).zip(0..).collect();
        sorted.sort_unstable();
        Self { names, sorted }
    }

    /// The positions of the names that are [`alike`] to `name`.
    fn alike(&self, name: &str) -> impl Iterator<Item = usize> + use<'_> {
        let folded = fold(name);
        let from = self.sorted.partition_point(|(other, _)| *other < folded);
        self.sorted[from..].iter().take_while(move |(other, _)| *other == folded).map(|&(_, at)| at)
    }

    fn exactly(&self, name: &str) -> impl Iterator<Item = usize> {
        self.alike(name).filter(move |&at| self.names[at] == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.exactly(name).next().is_some()
    }

    pub fn has_alike(&self, name: &str) -> bool {
        self.alike(name).next().is_some()
    }

    /// The positions of `wanted`. Failing an exact match, another letter case will do, unless that
    /// spelling is one of the `others` being sought.
    pub fn positions(&self, wanted: &str, others: &Self) -> Vec<usize> {
        if self.has(wanted) {
            return self.exactly(wanted).collect();
        }
        self.alike(wanted).filter(|&at| !others.has(&self.names[at])).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letter_case_matters_only_when_it_must() {
        let positions = |names: &[&str], wanted, sought: &[&str]| {
            NameIndex::new(names).positions(wanted, &NameIndex::new(sought))
        };
        let sought = ["x", "X"];
        assert_eq!(positions(&["X", "x"], "x", &[]), [1]);
        assert_eq!(positions(&["ÉTÉ  2"], "été 2", &[]), [0]);
        assert_eq!(positions(&["X"], "x", &sought), [0usize; 0]);
        assert_eq!(positions(&["AB", "Ab"], "ab", &[]), [0, 1]);
    }
}
