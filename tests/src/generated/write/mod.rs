//! Writes a random script, line by line, and its tree with it.
//!
//! Stages have no races, since each one gives every writable name a single [`Access`]. Indices and
//! divisors are safe by construction, except for a few hazards in some programs.

mod arrays;
mod attempt;
mod code;
mod declaration;
mod expression;
mod generic;
mod lists;
mod loops;
mod place;
mod reducer;
mod stage;
mod statement;
mod vectors;

use std::ops::RangeInclusive;

use gpuvm_kernel::{Op, Scalar, Type};

use super::tree::{Cell, Expr, Place, Program, Slot, Ty};
use crate::awkward::awkward;
use crate::reference;
use code::Code;

/// How much of each thing a script has.
pub struct Length {
    inputs: RangeInclusive<usize>,
    written_arrays: RangeInclusive<usize>,
    totals: RangeInclusive<usize>,
    functions: RangeInclusive<usize>,
    function_statements: usize,
    item_statements: usize,
    /// Those of top-level code after its last stage.
    last_statements: usize,
    /// One of these is the number of stages after the first.
    more_stages: &'static [usize],
    /// Whether every stage reduces its items' digests, which rules out most shapes of unit.
    always_digests: bool,
}

impl Length {
    /// About 150 lines, in which many features meet.
    pub const LONG: Self = Self {
        inputs: 1..=3,
        written_arrays: 2..=4,
        totals: 1..=2,
        functions: 0..=3,
        function_statements: 7,
        item_statements: 12,
        last_statements: 2,
        more_stages: &[0, 1, 1, 2],
        always_digests: true,
    };
    /// The JIT interleaves and predicates only short stages, and compiles them far sooner.
    pub const SHORT: Self = Self {
        inputs: 1..=1,
        written_arrays: 1..=2,
        totals: 0..=1,
        functions: 0..=1,
        function_statements: 2,
        item_statements: 3,
        last_statements: 1,
        more_stages: &[0],
        always_digests: false,
    };
}

pub fn program(mut random: fastrand::Rng, length: &'static Length) -> Program {
    // Programs with no 64-bit values run on another interpreter kernel.
    let is_wide = random.bool();
    let mut writer = Writer {
        numbers: Type::ALL[1..].iter().copied().filter(|ty| is_wide || !ty.is_wide()).collect(),
        oddness: if random.u32(..4) == 0 { 15 } else { 0 },
        hazards: if random.u32(..5) == 0 { 3 } else { 0 },
        steering: if random.u32(..4) == 0 { 60 } else { 0 },
        collectives: if random.u32(..5) == 0 { 2 } else { 0 },
        interpretations: if random.u32(..12) == 0 { 2 } else { 0 },
        random,
        length,
        program: Program::default(),
        structure: None,
        dims: Vec::new(),
        functions: Vec::new(),
        reducers: Vec::new(),
        generics: Vec::new(),
        scope: Scope::default(),
        indent: 0,
        room: 0,
        constants: Vec::new(),
        is_in_body: false,
        suits_bodies: true,
    };
    writer.script();
    writer.program
}

struct Writer {
    random: fastrand::Rng,
    length: &'static Length,
    program: Program,
    /// The numeric types that this program uses.
    numbers: Vec<Type>,
    /// The percentage of floats that are awkward, and of arguments that may leave their domain.
    oddness: u32,
    /// How many more things that may trap this program can have.
    hazards: u32,
    /// The percentage of top-level statements that are stages, or branches and loops around more.
    steering: u32,
    /// How many more scans, sorts and searches it can have, and calls of `interpret`. Each is slow
    /// to compile and to emulate.
    collectives: u32,
    interpretations: u32,
    structure: Option<Ty>,
    dims: Vec<Extent>,
    functions: Vec<Signature>,
    reducers: Vec<reducer::Reducer>,
    generics: Vec<generic::Generic>,
    scope: Scope,
    indent: usize,
    /// How many more statements the function or stage in hand may have.
    room: usize,
    /// The names that the body of an `extern fn` may use, besides its own.
    constants: Vec<Name>,
    is_in_body: bool,
    /// Whether such a body may call the function in hand, going by what it has done so far.
    suits_bodies: bool,
}

/// What holds from here to the end of the block.
#[derive(Clone, Default)]
struct Scope {
    names: Vec<Name>,
    lists: Vec<lists::List>,
    /// The `i32`s that only loops with constant bounds decide, each from 0 to below this limit.
    bounded: Vec<(Code, usize)>,
    /// Whether stages may stand here.
    is_sequential: bool,
    /// Inside a stage, or a function that one may call.
    is_item: bool,
    loops: usize,
    may_continue: bool,
    /// In a function, its result.
    returns: Option<Option<Ty>>,
    /// A `u32` that values are mixed into, so that they show in the results.
    digest: Option<Name>,
}

#[derive(Clone)]
struct Name {
    slot: Slot,
    text: String,
    ty: Ty,
    extents: Vec<Extent>,
    access: Access,
    /// For a counter, the axis that it keeps within.
    within: Option<Within>,
}

#[derive(Clone)]
enum Access {
    Read,
    Write,
    /// Read and written only at these first indices, the counters of the stage.
    Owned(Vec<Code>),
    /// Only combined into, at these first indices.
    Reduced(Op, Vec<Code>),
    Atomic(Op),
    /// Floats that are only added to, at indices that depend on this counter and so need atomics.
    Scattered(Code),
    /// An `Rng`.
    Drawn,
}

/// The size along an axis. It is never 0.
#[derive(Clone)]
struct Extent {
    code: Code,
    /// For an argument of a function, the least that it may be.
    size: usize,
}

#[derive(Clone)]
struct Within {
    extent: String,
    /// The offsets that keep the counter inside the axis.
    slack: RangeInclusive<i32>,
}

#[derive(Clone, Default)]
struct Signature {
    name: String,
    params: Vec<Name>,
    result: Option<Ty>,
    has_stages: bool,
    /// Whether it may push to the script's lists.
    pushes: bool,
    /// Whether it traps so often that it is called only in a `try`.
    is_fragile: bool,
    suits_bodies: bool,
    /// The size of an `extern fn`'s table.
    table: Option<Extent>,
}

impl Name {
    fn variable(&self) -> Code {
        Code::atom(self.text.clone(), Expr::Read(Place::whole(self.slot)))
    }

    fn is_readable(&self) -> bool {
        matches!(self.access, Access::Read | Access::Write | Access::Owned(_))
    }

    /// The indices that its access dictates.
    fn first_indices(&self) -> &[Code] {
        match &self.access {
            Access::Owned(counters) | Access::Reduced(_, counters) => counters,
            _ => &[],
        }
    }

    /// Whether code here may range over its last axis.
    fn has_rows(&self) -> bool {
        self.first_indices().len() < self.extents.len()
    }

    fn is_private(&self) -> bool {
        self.text.starts_with("own")
    }

    fn is_argument(&self) -> bool {
        self.text.starts_with("arg")
    }
}

impl Extent {
    fn fixed(size: usize) -> Self {
        Self { code: Code::number(Type::I32, size as i128), size }
    }

    fn is_fixed(&self) -> bool {
        matches!(self.code.expr, Expr::Constant(_))
    }
}

impl Writer {
    fn chance(&mut self, percent: u32) -> bool {
        self.random.u32(..100) < percent
    }

    fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// A name in scope that suits. Late ones are likelier, so that values feed on each other.
    fn name_where(&mut self, suits: impl Fn(&Name) -> bool) -> Option<Name> {
        self.name_with(|name, _| suits(name))
    }

    /// The same, going by its cell too.
    fn name_with(&mut self, suits: impl Fn(&Name, &Cell) -> bool) -> Option<Name> {
        let suits = |name: &&Name| suits(name, &self.program.cells[name.slot]);
        let names: Vec<&Name> = self.scope.names.iter().filter(suits).collect();
        let last = names.len().checked_sub(1)?;
        Some(names[self.random.usize(..=last).max(self.random.usize(..=last))].clone())
    }

    /// Whether to write something here that may trap.
    fn hazard(&mut self, percent: u32) -> bool {
        let is_taken = self.hazards > 0 && self.chance(percent);
        self.hazards -= u32::from(is_taken);
        is_taken
    }

    /// Writes with so many hazards in place of the program's own.
    fn with_hazards<T>(&mut self, hazards: u32, write: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.hazards, hazards);
        let written = write(self);
        self.hazards = outer;
        written
    }

    fn is_narrow(&self, name: &Name) -> bool {
        self.program.cells[name.slot].narrow.is_some()
    }

    fn number_type(&mut self) -> Type {
        self.numbers[self.random.usize(..self.numbers.len())]
    }

    fn integer_type(&mut self) -> Type {
        let ty = self.number_type();
        if ty.is_integer() { ty } else { Type::I32 }
    }

    fn any_type(&mut self) -> Ty {
        match self.random.u32(..12) {
            0 => Ty::BOOL,
            1 | 2 => Ty::Vector(self.random.usize(2..=4)),
            3 => self.structure.clone().unwrap_or(Ty::F32),
            _ => Ty::Scalar(self.number_type()),
        }
    }

    fn scalar(&mut self, ty: Type) -> Scalar {
        if ty == Type::Bool || self.chance(if ty.is_float() { self.oddness } else { 10 }) {
            return self.one_of(awkward(ty));
        }
        let value = match ty {
            _ if ty.is_float() && self.chance(25) => self.one_of(&[1.0, 2.0, 0.5, -1.0, 3.0, 4.0]),
            _ if ty.is_float() => f64::from(self.random.i32(-6000..6000)) / 1000.0,
            _ if self.chance(15) => return Scalar::from_integer(ty, self.random.u64(..).into()),
            _ => f64::from(self.random.i32(if ty.is_signed() { -9 } else { 1 }..20)),
        };
        reference::convert(Scalar::new(value), ty)
    }

    /// Makes a cell of zeros, which is not yet in scope.
    fn cell(&mut self, prefix: &str, ty: Ty, extents: Vec<Extent>, access: Access) -> Name {
        let slot = self.program.cells.len();
        let (text, shape) =
            (format!("{prefix}{slot}"), Vec::from_iter(extents.iter().map(|axis| axis.size)));
        let data =
            Vec::from_iter(ty.parts().into_iter().map(Scalar::zero)).repeat(shape.iter().product());
        self.program.cells.push(Cell {
            name: text.clone(),
            ty: ty.clone(),
            narrow: None,
            shape,
            length: None,
            data,
        });
        Name { slot, text, ty, extents, access, within: None }
    }

    /// A name's type as it is declared: `u8[n, 3]`.
    fn spelling(&self, name: &Name) -> String {
        let element = self.program.cells[name.slot]
            .narrow
            .map_or(name.ty.name(), |narrow| narrow.to_string());
        match &name.extents[..] {
            [] => element,
            [capacity] if self.program.cells[name.slot].length.is_some() => {
                format!("{element}[..{}]", capacity.code.text)
            }
            extents => format!("{element}[{}]", code::list(extents.iter().map(|axis| &axis.code))),
        }
    }

    /// Adds a line, and gives its position.
    fn line(&mut self, text: impl std::fmt::Display) -> usize {
        self.program.lines.push(format!("{}{text}", "  ".repeat(self.indent)));
        self.program.lines.len() - 1
    }

    /// Writes in a scope of its own, one level further in.
    fn nested<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.scope.clone();
        self.indent += 1;
        let written = write(self);
        self.indent -= 1;
        self.scope = outer;
        written
    }
}
