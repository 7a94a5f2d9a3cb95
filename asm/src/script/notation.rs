//! How a formula names its functions and inputs, where that depends on who wrote it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::builtin::{self, Builtin};
use super::compiler::Compiler;
use super::prelude::{self, COMMON, GPLEARN, OPERON, Prelude};

/// The tool that printed a formula, where tools give one text different meanings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// gpuvm's own, which also reads what SymPy, PySR and numexpr print.
    #[default]
    Standard,
    /// `add(X0, X1)`, with protected `div`, `log`, `sqrt` and `inv`.
    Gplearn,
    /// Inputs count from `X1`, and `min` and `max` treat NaN as C++ does.
    Operon,
}

struct Conventions {
    name: &'static str,
    /// The number of the first input.
    first: i32,
    /// These take the place of built-ins of the same names.
    functions: Option<&'static Prelude>,
}

/// What the tools that have a dialect call the row of inputs, whatever the script calls it.
pub const ROW: &str = "X";

impl Dialect {
    const ALL: [Self; 3] = [Self::Standard, Self::Gplearn, Self::Operon];

    fn conventions(self) -> Conventions {
        match self {
            Self::Standard => Conventions { name: "standard", first: 0, functions: None },
            Self::Gplearn => Conventions { name: "gplearn", first: 0, functions: Some(&GPLEARN) },
            Self::Operon => Conventions { name: "operon", first: 1, functions: Some(&OPERON) },
        }
    }

    pub(super) fn first(self) -> i32 {
        self.conventions().first
    }

    pub(super) fn functions(self) -> Option<&'static Prelude> {
        self.conventions().functions
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.conventions().name)
    }
}

impl FromStr for Dialect {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|it| it.conventions().name == name).ok_or_else(|| {
            format!(
                "there is no dialect `{name}`; there are `gplearn`, `operon` and `standard`, which \
                 is the default, and reads what SymPy, PySR and numexpr print"
            )
        })
    }
}

/// A dialect, and the names that a caller gives to a row's elements.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Notation {
    pub(super) dialect: Dialect,
    /// Each name's position.
    pub(super) inputs: BTreeMap<Box<str>, i32>,
}

pub static STANDARD: Notation = Notation::STANDARD;

impl Notation {
    pub const STANDARD: Self = Self { dialect: Dialect::Standard, inputs: BTreeMap::new() };

    pub fn new(dialect: Dialect, names: &[impl AsRef<str>]) -> Result<Self, String> {
        let mut inputs = BTreeMap::new();
        for (name, position) in names.iter().map(AsRef::as_ref).zip(0..) {
            if inputs.insert(name.into(), position).is_some() {
                return Err(format!("two inputs are called `{name}`"));
            }
        }
        Ok(Self { dialect, inputs })
    }

    pub fn is_standard(&self) -> bool {
        *self == STANDARD
    }

    /// Refuses names that are not one for each of the `count` things that `what` describes.
    pub fn check_count(&self, count: usize, what: impl fmt::Display) -> Result<(), String> {
        match self.inputs.len() {
            0 => Ok(()),
            named if named == count => Ok(()),
            1 => Err(format!("1 input is named, but {what} {count}")),
            named => Err(format!("{named} inputs are named, but {what} {count}")),
        }
    }

    pub(super) fn input(&self, name: &str) -> Option<i32> {
        self.inputs.get(name).copied()
    }
}

pub const SUBSCRIPTS: [char; 10] = ['₀', '₁', '₂', '₃', '₄', '₅', '₆', '₇', '₈', '₉'];

/// `x12` for `x₁₂`, and `None` for a name that does not end in subscripts.
pub fn without_subscripts(name: &str) -> Option<String> {
    let base = name.trim_end_matches(SUBSCRIPTS);
    let digit = |c| char::from_digit(SUBSCRIPTS.iter().position(|&it| it == c)? as u32, 10);
    let digits = name[base.len()..].chars().filter_map(digit);
    (base.len() < name.len()).then(|| base.chars().chain(digits).collect())
}

/// `x₁₂` for `x12`, and `None` for a name that does not end in digits.
pub fn with_subscripts(name: &str) -> Option<String> {
    let base = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = name[base.len()..].bytes().map(|digit| SUBSCRIPTS[usize::from(digit - b'0')]);
    (base.len() < name.len()).then(|| base.chars().chain(digits).collect())
}

/// The `x` and `3` of `x3` or `x₃`.
pub fn numbered(name: &str) -> Option<(&str, i32)> {
    let plain = without_subscripts(name);
    let plain = plain.as_deref().unwrap_or(name);
    let base = plain.trim_end_matches(|c: char| c.is_ascii_digit()).len();
    Some((&name[..base], plain[base..].parse().ok()?)).filter(|_| base > 0)
}

impl Compiler<'_> {
    /// Whether the code being compiled is a formula, of `eval` or for an `extern fn`.
    pub fn is_formula(&self) -> bool {
        self.promotion.is_some() || self.body.supply.as_ref().is_some_and(|it| it.is_formula)
    }

    /// Whether it is a formula or a `{ block }`, which a caller has given, and not a script.
    fn is_given(&self) -> bool {
        self.promotion.is_some() || self.body.supply.is_some()
    }

    /// Whether it may name what is in the [`prelude`].
    pub fn has_prelude(&self) -> bool {
        self.is_given() || self.has_definitions
    }

    /// What `name` means where nothing of that name is declared.
    pub fn predefined(&self, name: &str) -> Option<Builtin> {
        let functions = self.notation.dialect.functions().filter(|_| self.is_given());
        let in_prelude = || prelude::constant(name).or_else(|| COMMON.find(name));
        (functions.and_then(|it| it.find(name)))
            .or_else(|| builtin::find(name))
            .or_else(|| self.has_prelude().then(in_prelude)?)
    }
}
