//! Matching the names that users type with those that scripts and files have.

use crate::{Declaration, Result};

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

/// A declared type, such as `f32[_, 3]`.
pub fn declared_type(declaration: &Declaration) -> String {
    let size = |size: &Option<usize>| size.map_or("_".into(), |size| size.to_string());
    let sizes: Vec<String> = declaration.shape.iter().map(size).collect();
    let axes = if sizes.is_empty() { String::new() } else { format!("[{}]", sizes.join(", ")) };
    format!("{}{axes}", declaration.dtype)
}

/// Splits `NAME=REST`. A name in backticks may hold `=`.
pub fn split(argument: &str) -> Option<(&str, &str)> {
    let quoted = argument.strip_prefix('`').and_then(|rest| rest.split_once("`="));
    quoted.or_else(|| argument.split_once('=').map(|(name, rest)| (name.trim(), rest)))
}

/// The positions of what `name` stands for: one of the `known` names, or the fields of a struct.
pub fn find(known: &[&str], name: &str) -> Vec<usize> {
    if let Some(exact) = known.iter().position(|known| *known == name) {
        return vec![exact];
    }
    let prefix = format!("{name}.");
    (0..known.len()).filter(|&at| known[at].starts_with(&prefix)).collect()
}

/// As [`find`], among a script's `kind`s, of which `name` must be one.
pub fn select(known: &[&str], name: &str, kind: &str) -> Result<Vec<usize>> {
    let fields = find(known, name);
    if fields.is_empty() {
        let are = if known.len() == 1 { "is only" } else { "are" };
        return Err(mistake!("there is no {kind} `{name}`; there {are} {}", list(known)));
    }
    Ok(fields)
}

/// Whether two names are the same but for letter case and runs of spaces.
pub fn alike(a: &str, b: &str) -> bool {
    a.split_whitespace().map(str::to_lowercase).eq(b.split_whitespace().map(str::to_lowercase))
}

/// The positions of `wanted` among `names`. Failing an exact match, another letter case will do,
/// unless that spelling is one of the `others` being sought.
pub fn positions(names: &[&str], wanted: &str, others: &[String]) -> Vec<usize> {
    let matching = |test: &dyn Fn(&str) -> bool| -> Vec<usize> {
        (0..names.len()).filter(|&index| test(names[index])).collect()
    };
    let exact = matching(&|name| name == wanted);
    if !exact.is_empty() {
        return exact;
    }
    matching(&|name| alike(name, wanted) && !others.iter().any(|other| other == name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letter_case_matters_only_when_it_must() {
        let sought = ["x".to_string(), "X".to_string()];
        assert_eq!(positions(&["X", "x"], "x", &[]), [1]);
        assert_eq!(positions(&["ÉTÉ  2"], "été 2", &[]), [0]);
        assert_eq!(positions(&["X"], "x", &sought), [0usize; 0]);
        assert_eq!(positions(&["AB", "Ab"], "ab", &[]), [0, 1]);
    }

    #[test]
    fn a_quoted_name_may_hold_an_equals_sign() {
        assert_eq!(split("`a=b`=c=d.csv"), Some(("a=b", "c=d.csv")));
        assert_eq!(split("a=b=c"), Some(("a", "b=c")));
        assert_eq!(split("a.csv"), None);
    }
}
