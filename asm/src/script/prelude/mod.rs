//! The names that formulas have beyond a script's: those that other tools print.
//!
//! Each is either another name for a built-in, or a function in one of the `.gs` files here. Those
//! are templates: a file is compiled the first time that one of its functions is used with a type,
//! with that type in place of `Num`. A call then copies the function's operations, so it is typed,
//! folded and run just as a built-in is, and no tier knows of it.
//!
//! A function must be straight-line code on scalars. One whose name starts with `_` is private, and
//! `log/2` is what `log` means with two arguments.

use std::sync::OnceLock;

use gpuvm_kernel::{Op, Type};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::arithmetic::Rule;
use super::builtin::{Builtin, Inspection, op};
use super::syntax::Relation;
use super::value::Operands;
use crate::Program;
use crate::cache::get_or_compute;
use crate::program::{FunctionId, Operand};

/// Some names, and what each means.
pub struct Prelude {
    synonyms: &'static [(&'static str, Builtin)],
    files: &'static [&'static File],
    /// All of the above, once one has been sought.
    names: OnceLock<FxHashMap<&'static str, Builtin>>,
}

struct File {
    text: &'static str,
    takes_integers: bool,
    compiled: [OnceLock<Program>; Type::ALL.len()],
}

/// A function of a [`File`].
#[derive(Clone, Copy)]
pub struct Template {
    file: &'static File,
    position: u8,
    arity: u8,
}

static NUMBERS: File = File::new(include_str!("numbers.gs"), true);
static FLOATS: File = File::new(include_str!("floats.gs"), false);
static SPECIAL: File =
    File::new(concat!(include_str!("polynomials.gs"), include_str!("special.gs")), false);
static PROTECTED: File = File::new(include_str!("gplearn.gs"), false);
static EXTREMES: File = File::new(include_str!("operon.gs"), true);

/// SymPy's constants, and Julia's. A name that is missing from a table of operands is looked for
/// here, so these stand apart from the functions, which cost more to index.
const CONSTANTS: &[(&str, Builtin)] = &[
    ("True", Builtin::Truth(true)),
    ("False", Builtin::Truth(false)),
    ("E", Builtin::Number(std::f64::consts::E)),
    ("EulerGamma", Builtin::Number(std::f64::consts::EULER_GAMMA)),
    ("GoldenRatio", Builtin::Number(std::f64::consts::GOLDEN_RATIO)),
    ("Catalan", Builtin::Number(0.915_965_594_177_219)),
    ("TribonacciConstant", Builtin::Number(1.839_286_755_214_161_2)),
    ("oo", Builtin::Number(f64::INFINITY)),
    // Complex infinity has no sign, so no float stands for it.
    ("zoo", Builtin::Number(f64::NAN)),
    ("Inf", Builtin::Number(f64::INFINITY)),
    ("NaN", Builtin::Number(f64::NAN)),
];

/// The functions that every formula has.
pub static COMMON: Prelude = Prelude::new(
    &[
        // SymPy
        ("Abs", op(Op::Abs)),
        ("Max", op(Op::Max)),
        ("Min", op(Op::Min)),
        ("Mod", op(Op::Mod)),
        ("Sqrt", op(Op::Sqrt)),
        ("Cbrt", op(Op::Cbrt)),
        ("ln", op(Op::Log)),
        ("ceiling", op(Op::Ceil)),
        ("frac", Builtin::Componentwise(Rule::Fract)),
        ("Eq", Builtin::Compare(Relation::Equal)),
        ("Ne", Builtin::Compare(Relation::Unequal)),
        ("ITE", Builtin::Where),
        ("Piecewise", Builtin::Piecewise),
        // PySR
        ("plus", op(Op::Add)),
        ("sub", op(Op::Sub)),
        ("mult", op(Op::Mul)),
        ("div", op(Op::Div)),
        ("neg", op(Op::Neg)),
        ("mod", op(Op::Mod)),
        ("safe_sqrt", op(Op::Sqrt)),
        ("safe_asin", op(Op::Asin)),
        ("safe_acos", op(Op::Acos)),
        ("safe_acosh", op(Op::Acosh)),
        ("safe_atanh", op(Op::Atanh)),
        // numexpr
        ("signbit", Builtin::Inspect(Inspection::IsSignNegative)),
    ],
    &[&NUMBERS, &FLOATS, &SPECIAL],
);

/// `add` and `mul` are left out of [`COMMON`], so that a formula of gplearn's that is given without
/// its dialect is likely to be refused, rather than run with no protection.
pub static GPLEARN: Prelude =
    Prelude::new(&[("add", op(Op::Add)), ("mul", op(Op::Mul))], &[&PROTECTED]);

pub static OPERON: Prelude = Prelude::new(&[], &[&EXTREMES]);

pub fn constants() -> impl Iterator<Item = (&'static str, Builtin)> {
    CONSTANTS.iter().copied()
}

pub fn constant(name: &str) -> Option<Builtin> {
    constants().find(|it| it.0 == name).map(|it| it.1)
}

impl Prelude {
    const fn new(
        synonyms: &'static [(&'static str, Builtin)],
        files: &'static [&'static File],
    ) -> Self {
        Self { synonyms, files, names: OnceLock::new() }
    }

    pub fn find(&self, name: &str) -> Option<Builtin> {
        self.index().get(name).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = (&'static str, Builtin)> {
        self.index().iter().map(|(&name, &meaning)| (name, meaning))
    }

    fn index(&self) -> &FxHashMap<&'static str, Builtin> {
        get_or_compute(&self.names, || {
            let templates = self.files.iter().flat_map(|file| file.templates());
            let public = templates.filter(|(name, _)| !name.starts_with('_'));
            let functions =
                public.map(|(name, it)| (name, Builtin::Componentwise(Rule::Template(it))));
            self.synonyms.iter().copied().chain(functions).collect()
        })
    }
}

impl File {
    const fn new(text: &'static str, takes_integers: bool) -> Self {
        Self { text, takes_integers, compiled: [const { OnceLock::new() }; Type::ALL.len()] }
    }

    /// Found without parsing: each starts a line, which holds its whole signature.
    fn templates(&'static self) -> impl Iterator<Item = (&'static str, Template)> {
        let heads = self.text.lines().filter_map(|line| line.strip_prefix("fn ")?.split_once('('));
        heads.zip(0..).map(move |((name, rest), position)| {
            let arity = rest.matches(':').count() as u8;
            (name.trim_matches('`'), Template { file: self, position, arity })
        })
    }

    fn compiled(&self, ty: Type) -> &Program {
        get_or_compute(&self.compiled[ty as usize], || {
            let text = self.text.replace("Num", &ty.to_string());
            super::compile("prelude", &text).expect("a test compiles the whole prelude").program
        })
    }
}

impl Template {
    pub fn name(self) -> &'static str {
        let name = self.file.templates().nth(self.position.into()).map_or("", |it| it.0);
        name.split_once('/').map_or(name, |it| it.0)
    }

    pub fn arity(self) -> usize {
        self.arity.into()
    }

    pub fn takes(self, ty: Type) -> bool {
        ty.is_float() || (ty.is_integer() && self.file.takes_integers)
    }

    /// Its result for `args` of the type `ty`, in the operations that `emit` makes.
    pub fn expand(
        self,
        ty: Type,
        args: &[Operand],
        emit: &mut impl FnMut(Op, &[Operand]) -> Operand,
    ) -> Operand {
        let library = self.file.compiled(ty);
        inline(library, library.exports[usize::from(self.position)], args, emit)
    }
}

fn inline(
    library: &Program,
    id: FunctionId,
    args: &[Operand],
    emit: &mut impl FnMut(Op, &[Operand]) -> Operand,
) -> Operand {
    let function = &library.functions[id.0 as usize];
    let mut values: SmallVec<[Operand; 8]> =
        smallvec![Operand::constant(false); function.register_count as usize];
    for (param, &arg) in function.params.iter().zip(args) {
        values[param.index as usize] = arg;
    }
    for instr in &function.code {
        let value = |it: &Operand| it.reg().map_or(*it, |reg| values[reg.index as usize]);
        let operands: Operands = instr.operands.iter().map(value).collect();
        let result = match (instr.op, &operands[..]) {
            (Op::Return, &[result]) => return result,
            (Op::Call, &[Operand::Function(callee), ref args @ ..]) => {
                inline(library, callee, args, emit)
            }
            (Op::Mov, &[value]) => value,
            (Op::Select, &[Operand::Const(condition), a, b]) => {
                if condition.get() {
                    a
                } else {
                    b
                }
            }
            (op, operands) => emit(op, operands),
        };
        values[instr.results[0].index as usize] = result;
    }
    unreachable!("a function with a result ends with `return`")
}

impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.file, other.file) && self.position == other.position
    }
}

impl Eq for Template {}

impl std::fmt::Debug for Template {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script::builtin;

    #[test]
    fn every_function_is_straight_line_code_in_each_of_its_types() {
        for file in COMMON.files.iter().chain(GPLEARN.files).chain(OPERON.files) {
            for (name, template) in file.templates() {
                for ty in Type::ALL.into_iter().filter(|&ty| template.takes(ty)) {
                    let library = file.compiled(ty);
                    let id = library.exports[usize::from(template.position)];
                    let function = &library.functions[id.0 as usize];
                    assert_eq!((&*function.name, function.params.len()), (name, template.arity()));
                    let is_allowed =
                        |op: Op| op.is_operation() || matches!(op, Op::Call | Op::Return);
                    assert!(function.code.iter().all(|it| is_allowed(it.op)), "{name}");
                }
            }
        }
    }

    #[test]
    fn no_common_name_has_two_meanings() {
        let templates = COMMON.files.iter().flat_map(|file| file.templates()).map(|it| it.0);
        let others = COMMON.synonyms.iter().chain(CONSTANTS).map(|it| it.0);
        let mut names: Vec<_> = templates.chain(others).chain(builtin::NAMES.to_vec()).collect();
        names.sort_unstable();
        assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
    }
}
