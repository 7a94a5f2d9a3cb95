//! The front end of `eval`: one expression over named arrays, as a program.
//!
//! A formula is compiled in one of two forms, by the same parser and the same typing rules:
//!
//! - [`Formula::compile`] makes a whole program.
//! - [`Formula::compile_body`] makes only the arithmetic, as the body of an `extern fn`. The
//!   prologue, the loads and the store depend only on types, so one [`wrapper`] holds them for any
//!   number of formulas.
//!
//! Plain float arithmetic, the commonest formula, can skip the syntax tree by [`FreeNames::scan`]
//! and [`Body::of_arithmetic`]. Those give what the parser and the compiler would, or nothing.
//!
//! | Module | Job |
//! |---|---|
//! | [`names`] | Finds the free names, and matches them with those that a caller has. |
//! | [`context`] | Brings in a caller's notation and definitions. |
//! | [`broadcast`] | Lines the arrays' axes up with the stage's, as NumPy does. |
//! | [`reduction`] | Gives `sum(x)` and its like stages of their own. |
//! | [`split`] | Takes those out of a formula whose operands come in chunks. |
//! | [`promotion`] | Gives each operation the type that NumPy 2 would. |
//! | [`bitwise`] | Gives `~` and `<<` the width of an array that was widened to `i64`. |
//! | [`overflow`] | Traps where 64-bit integers would wrap, if that is asked for. |
//! | [`logic`] | Makes numbers of conditions, and compiles `Piecewise`. Bodies use it too. |
//! | [`ambiguity`] | Refuses what NumPy, pandas and numexpr do not all read in one way. |

mod ambiguity;
mod bitwise;
mod broadcast;
mod context;
mod logic;
mod names;
mod overflow;
mod promotion;
mod reduction;
mod split;

use gpuvm_kernel::{Element, Op, Type};
use rustc_hash::FxHashMap;

pub(super) use broadcast::Broadcast;
pub use broadcast::{Alignment, Axes};
pub use context::{Context, DEFINITIONS, NO_CONTEXT};
use names::Referent;
pub use names::{FreeNames, Need, is_built_in};
pub(super) use promotion::Promotion;
pub use promotion::Typing;
pub(super) use reduction::Purpose;
pub use reduction::{Reducer, Reduction};
pub use split::{Split, Step};

use super::Result;
use super::bodies::{float_arithmetic, order::order};
use super::code::{Class, type_of};
use super::compiler::{Compiler, DefaultTypes};
use super::notation::SUBSCRIPTS;
use super::scope::Symbol;
use super::syntax::{self, Block, ExprId, Name, SourceRange, Tree};
use super::types::{Stored, Ty};
use super::value::Value;
use crate::program::source::FILE_LINES;
use crate::program::{ArrayId, Extern, ExternId, Function, FunctionId, Operand, Role};
use crate::{Diagnostic, Program, Verified, VerifiedChunk, stack, verify_bodies};

/// What the program calls the formula's value.
pub const RESULT: &str = "result";

/// A wrapper's only `extern fn`.
pub const WRAPPED: ExternId = ExternId(0);

pub struct Formula<'s> {
    source: &'s str,
    tree: Tree<'s>,
    /// The formula's own expressions come first in the tree, and end with this.
    root: ExprId,
    definitions: Block<'s>,
    context: &'s Context,
}

/// An array that a formula reads, or, if it has no axes, a param.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub name: &'a str,
    pub ty: InputType,
}

/// All that the code depends on of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InputType {
    element: Element,
    typing: Typing,
    rank: usize,
    /// A bit for each axis whose size is 1, and which therefore repeats.
    unit_axes: u64,
}

impl InputType {
    pub fn new(element: Element, typing: Typing, shape: &[usize]) -> Self {
        let unit_axes = shape.iter().rev().fold(0, |bits, &size| bits << 1 | u64::from(size == 1));
        Self { element, typing, rank: shape.len(), unit_axes }
    }
}

pub struct Compiled {
    /// Its interface is the inputs in order, then a wrapper's `extern fn`, and last the result.
    pub program: Program,
    pub axes: Axes,
    pub warnings: Vec<Diagnostic>,
}

/// A formula's arithmetic, as a function of one element of each input.
pub struct Body {
    function: Function,
    texts: Vec<String>,
}

impl<'s> Formula<'s> {
    pub fn parse(source: &'s str) -> Result<Self, Vec<Diagnostic>> {
        Self::parse_in(source, &NO_CONTEXT)
    }

    /// Parses what [`Context::source`] has made. Diagnostics point into that.
    pub fn parse_in(source: &'s str, context: &'s Context) -> Result<Self, Vec<Diagnostic>> {
        let len = context.formula_len(source);
        let (mut tree, root) = stack::ensure_sufficient(|| syntax::parse_formula(&source[..len]))?;
        ambiguity::check_comparisons(source, &tree).map_err(|error| vec![error])?;
        let mut definitions = Block::new();
        if len < source.len() {
            let (start, line) = (len as u32 + 1, FILE_LINES + 1);
            let part = SourceRange { start, line, ..SourceRange::whole(source) };
            (tree, definitions) =
                stack::ensure_sufficient(|| syntax::parse_definitions(source, part, tree))?;
            context::check_definitions(&definitions).map_err(|error| vec![error])?;
        }
        Ok(Self { source, tree, root, definitions, context })
    }

    pub fn free_names(&self) -> FreeNames {
        FreeNames::new(&self.tree, self.root, &self.definitions)
    }

    /// Whether it has a call that is a [`Reduction`], unless a definition has taken the name.
    pub fn may_reduce(&self) -> bool {
        let own = &self.tree.exprs[..=self.root.position()];
        own.iter().any(|expr| Reducer::called_by(&self.tree, &expr.kind).is_some())
    }

    /// Compiles it for the inputs that it [needs](FreeNames::needs). `name` stands for it in traps.
    pub fn compile(&self, name: &str, inputs: &[Input]) -> Result<Compiled, Vec<Diagnostic>> {
        self.compile_with(self.compiler(name), inputs)
    }

    /// The same, but the program traps where its 64-bit integer arithmetic would wrap.
    pub fn compile_checked(
        &self,
        name: &str,
        inputs: &[Input],
    ) -> Result<Compiled, Vec<Diagnostic>> {
        let mut compiler = self.compiler(name);
        compiler.promotion().checks_overflow = true;
        self.compile_with(compiler, inputs)
    }

    fn compiler(&self, name: &str) -> Compiler<'_> {
        let mut compiler = compiler(name, self.source, &self.tree);
        compiler.notation = &self.context.notation;
        compiler
    }

    /// Each free name that is not simply an input's, with the position of the input that it reads.
    fn aliases<'a>(
        &'a self,
        names: &'a FreeNames,
        inputs: &[Input],
    ) -> Vec<(Name<'s>, usize, Referent<'a>)> {
        let positions: FxHashMap<&str, usize> = inputs.iter().map(|it| it.name).zip(0..).collect();
        let found = names.referents(self.source, self.context, |it| positions.contains_key(it));
        let alias = |(name, referent): (Name<'s>, Referent<'a>)| {
            let position = *positions.get(referent.operand())?;
            (referent != Referent::Whole(name.text)).then_some((name, position, referent))
        };
        found.filter_map(alias).collect()
    }

    fn compile_with<'c>(
        &'c self,
        compiler: Compiler<'c>,
        inputs: &'c [Input],
    ) -> Result<Compiled, Vec<Diagnostic>> {
        let (names, site) = (self.free_names(), self.tree[self.root].site);
        compiler.program_of(inputs, site, |this| {
            this.declare_definitions(&self.definitions)?;
            for (name, position, referent) in self.aliases(&names, inputs) {
                this.bind_referent(name, position, referent)?;
            }
            this.end_operands();
            match this.reducer(self.root) {
                Some(reducer) => this.reduction(reducer, self.root, Purpose::Result).map(|_| None),
                None => this.expression(self.root).map(Some),
            }
        })
    }

    /// Compiles it for inputs that it reads only [elementwise](Need::is_elementwise). Gives `None`
    /// if its value is not a scalar, or if [`compile`](Self::compile) has anything to report.
    pub fn compile_body(&self, inputs: &[Input]) -> Option<Body> {
        // Definitions need functions of their own, reductions stages, and a subscript another name
        // for an input.
        if !self.definitions.is_empty() || self.source.contains(SUBSCRIPTS) || self.may_reduce() {
            return None;
        }
        let mut compiler = self.compiler("");
        let site = self.tree[self.root].site;
        let mut params = Vec::with_capacity(inputs.len());
        for input in inputs {
            let param = compiler.code.register(promotion::held_as(input.ty.element), Class::Fixed);
            compiler.note_input(param.into(), input.ty.element, input.ty.typing);
            let value = Value::scalar(param.into(), site);
            compiler.scope.bind(Name { text: input.name, site }, Symbol::Constant(value));
            params.push(param);
        }
        let value = stack::ensure_sufficient(|| compiler.expression(self.root)).ok()?;
        let Ty::Scalar(ty) = compiler.natural_type(value) else { return None };
        let result = compiler.coerce_scalar(value, ty).ok()?;
        compiler.code.emit(Op::Return, [result]);

        let Compiler { code, program, errors, warnings, .. } = compiler;
        if !(errors.list.is_empty() && warnings.list.is_empty() && program.arrays.is_empty()) {
            return None;
        }
        let (register_count, code) = (code.register_count(), code.finish());
        if code.iter().any(|instr| instr.op == Op::Vary) {
            return None;
        }
        let mut function =
            Function { name: String::new(), params, results: vec![ty], register_count, code };
        order(&mut function);
        Some(Body { function, texts: program.texts })
    }
}

impl Body {
    /// What [`Formula::compile_body`] would give, by the fast path that all bodies have for
    /// arithmetic on floats of one type. It needs no syntax tree, and declines any other text.
    pub fn of_arithmetic(source: &str, inputs: &[Input]) -> Option<Self> {
        let element = inputs.first()?.ty.element;
        // Arithmetic among weak numbers is done in `f64`, so they are unlike `f32`s.
        let is_alike = |Input { ty, .. }: &Input| {
            ty.element == element && (element, ty.typing) != (Element::F32, Typing::Weak)
        };
        if !(element.value_type().is_float() && inputs.iter().all(is_alike)) {
            return None;
        }
        let names = inputs.iter().map(|input| input.name);
        let function = float_arithmetic(source, names, element.value_type())?;
        Some(Self { function, texts: Vec::new() })
    }

    pub fn result_type(&self) -> Type {
        self.function.results[0]
    }

    /// The chunk that gives this body to a [`wrapper`] for its types, unless it is past a limit.
    pub fn into_chunk(self, wrapper: &Verified) -> Option<VerifiedChunk> {
        let chunk = Program {
            texts: self.texts,
            functions: vec![self.function],
            exports: vec![FunctionId(0)],
            ..Program::default()
        };
        verify_bodies(wrapper, WRAPPED, chunk, Vec::new()).ok()
    }
}

/// The program that runs any [`Body`] over inputs of these `types` that gives a `result`. Both it
/// and its `extern fn` are called `name`.
pub fn wrapper(name: &str, types: &[InputType], result: Type) -> Result<Compiled, Vec<Diagnostic>> {
    let names: Vec<String> = (0..types.len()).map(|position| format!("x{position}")).collect();
    let inputs: Vec<Input> =
        names.iter().zip(types).map(|(name, &ty)| Input { name, ty }).collect();
    let (tree, site) = (Tree::default(), SourceRange { line: 1, ..SourceRange::default() });
    compiler(name, "", &tree).program_of(&inputs, site, |this| {
        let table = ArrayId(this.program.arrays.len() as u32);
        this.new_array(Name { text: name, site }, Role::Table, Stored::of(Element::U32), &[])?;
        let arguments = this.input_elements(site)?;
        this.program.externs.push(Extern {
            name: name.into(),
            table,
            params: arguments.iter().copied().map(type_of).collect(),
            results: vec![result],
            arrays: Vec::new(),
            derivative: None,
        });
        let value = this.code.register(result, Class::Fixed);
        let callee = [WRAPPED.into(), Operand::constant(0)];
        this.code.push(Op::Invoke, [value], callee.into_iter().chain(arguments));
        Ok(Some(Value::scalar(value.into(), site)))
    })
}

fn compiler<'s>(name: &str, source: &'s str, tree: &'s Tree<'s>) -> Compiler<'s> {
    let defaults = DefaultTypes { integer: Type::I64, float: Type::F64 };
    let mut compiler = Compiler::new(name, source, tree, defaults);
    compiler.promotion = Some(Promotion::default());
    compiler
}

#[cfg(test)]
mod tests;
