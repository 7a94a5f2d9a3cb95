//! Names in arguments and messages.

pub use gpuvm_files::names::{NameIndex, alike, counted, find, list, select};

use crate::Declaration;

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_name_may_hold_an_equals_sign() {
        assert_eq!(split("`a=b`=c=d.csv"), Some(("a=b", "c=d.csv")));
        assert_eq!(split("a=b=c"), Some(("a", "b=c")));
        assert_eq!(split("a.csv"), None);
    }
}
