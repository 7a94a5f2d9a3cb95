//! Bytecode in memory: the one form in which the compiler, assembler, optimiser and verifier meet.
//!
//! Code is a flat list of instructions, structured by `if`, `loop`, `for`, `parallel`, `block`
//! and their `end`s. Registers are typed and unlimited in number. The first write of a register
//! declares it, and it is in scope until the enclosing block ends (at its `else` or `end`; a
//! loop's test and body are one block), so no register can be read before it is written.
//! Vectors and structs are gone by now, and all that is not a register is an array: a scalar param
//! or result is an array with no axes, and a `vec3[n]` is an `f32[n, 3]`.
//!
//! A program is a script, a [library](crate::program::library) or a **chunk**: some of the bodies that are
//! supplied for an [`Extern`]. Only a script has a `main`. A chunk's arrays start with
//! copies of those of the script's that it may use; any more are private.

pub(crate) mod builder;
pub(crate) mod fields;
pub mod format;
pub mod library;
pub mod limits;
pub mod primitives;
mod range;
pub mod source;

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuvm_kernel::{Bits, Element, Op, Scalar, Type};
pub use range::CounterRange;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use library::{Import, Library};

/// The most axes that an array or a stage may have.
pub const MAX_AXES: usize = gpuvm_kernel::grid::MAX_AXES;

/// In a chunk, a body's lines count from its own first. The script's functions that it calls keep
/// their lines in the script, with this bit set.
pub const SCRIPT_LINE: u32 = 1 << 31;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    /// The file that line numbers refer to.
    pub source_name: String,
    /// The other files that its code comes from; see [`source`].
    pub sources: Vec<source::Source>,
    pub arrays: Vec<Array>,
    /// Messages and formats. `{}` stands for a value, and `{{` and `}}` for braces.
    pub texts: Vec<String>,
    /// A function calls only those before it. The last is `main`, the top-level code.
    ///
    /// `main` opens with a prologue that gives a `shape` to each array with a [`Size::Named`]
    /// axis. Before the last `shape` stand only operations, `assert`, `dim`, and `load`s of params
    /// and constants, so that a run with bad arguments changes nothing.
    pub functions: Vec<Function>,
    pub externs: Vec<Extern>,
    /// The source that bodies are compiled against: the script's declarations, down to its last
    /// `extern fn`, each on its own line of the script. For a library, its interface. Only the
    /// compiler reads it.
    pub scope: String,
    /// What each `use` in the scope stands for.
    pub uses: Vec<Arc<Library>>,
    pub imports: Vec<Import>,
    pub primitive_sets: Vec<primitives::PrimitiveSet>,
    /// The name of each result that is a struct, and its number of axes. Its fields do not show that,
    /// since a vector's components are an axis too. Only callers read it.
    pub structs: Vec<(String, u32)>,
    /// A chunk's bodies, or the functions that a library offers, in order. A script has none.
    pub exports: Vec<FunctionId>,
    pub is_library: bool,
}

/// One way in which a table of bodies is called. Bytecode passes no arrays, so bodies are compiled
/// once for each set of arrays that they are given.
#[derive(Clone, Debug, PartialEq)]
pub struct Extern {
    /// Unique among the externs.
    pub name: String,
    /// An array whose role is [`Role::Table`].
    pub table: ArrayId,
    pub params: Vec<Type>,
    pub results: Vec<Type>,
    /// What is given for each array parameter of the `extern fn`. Only the compiler reads it.
    pub arrays: Vec<Given>,
    /// Set if its bodies are not those that were given, but their derivatives.
    pub derivative: Option<Derivative>,
}

/// Each body takes the params of one `of` an earlier extern, and an adjoint for each of its float
/// results. It gives the adjoints of the params at the positions `by`.
#[derive(Clone, Debug, PartialEq)]
pub struct Derivative {
    pub of: ExternId,
    pub by: Vec<u32>,
}

impl Derivative {
    /// Its params and results, unless `by` names anything but floats of `original`, in order.
    pub fn signature(&self, original: &Extern) -> Option<(Vec<Type>, Vec<Type>)> {
        let seeds = original.results.iter().filter(|ty| ty.is_float());
        let float =
            |&at: &u32| original.params.get(at as usize).copied().filter(|ty| ty.is_float());
        let results = self.by.iter().map(float).collect::<Option<_>>()?;
        let params = original.params.iter().chain(seeds).copied().collect();
        self.by.is_sorted_by(|a, b| a < b).then_some((params, results))
    }
}

/// An array, or a row of one, as an argument of an `extern fn`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Given {
    /// For an array of structs, that of the first field.
    pub array: ArrayId,
    pub passing: Passing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Passing {
    /// A row's leading indices are params.
    Shared,
    /// The elements are params, and also results if the array is writable.
    Copied,
    /// As `Shared`, but no other item has these elements, so updating them takes no atomic.
    Owned,
}

impl Passing {
    /// Every way, indexed by its code in `.gvm` files.
    pub const ALL: [Self; 3] = [Self::Shared, Self::Copied, Self::Owned];

    /// What stands before the array's name in `.gasm` files.
    pub fn keyword(self) -> Option<&'static str> {
        [None, Some("copy"), Some("own")][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Array {
    /// Unique in a script. An array of structs is one array a field, named `array.field`.
    pub name: String,
    pub role: Role,
    pub element: Element,
    pub sizes: Vec<Size>,
    /// A constant's elements, or a param's default, in row-major order.
    pub values: Option<Vec<Scalar>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Given by the caller; read-only.
    In,
    /// A result, starting at zero.
    Out,
    /// Given by the caller, and a result.
    InOut,
    /// Given by the caller or else its default; read-only, of fixed sizes.
    Param,
    /// A read-only table of fixed sizes.
    Const,
    /// Shared by all items, starting at zero.
    Scratch,
    /// Each item has its own, of fixed sizes. Top-level code counts as an item.
    Private,
    /// Stands for the bodies that the caller gives for an `extern fn`. It has `u32` elements, which
    /// no instruction touches, and at most one axis.
    Table,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Size {
    /// At most `i32::MAX`.
    Fixed(u32),
    /// Known at run time. The text, such as `n` or `h - 2`, is only for messages.
    Named(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    /// Unique in a script.
    pub name: String,
    pub params: Vec<Reg>,
    pub results: Vec<Type>,
    /// Every register's index is below this.
    pub register_count: u32,
    /// If the function has results, this ends with a `return`.
    pub code: Vec<Instr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instr {
    pub op: Op,
    pub results: SmallVec<[Reg; 2]>,
    pub operands: SmallVec<[Operand; 3]>,
    /// The source line, from 1.
    pub line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reg {
    pub index: u32,
    pub ty: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    Reg(Reg),
    Const(Scalar),
    Array(ArrayId),
    Function(FunctionId),
    Import(ImportId),
    Extern(ExternId),
    Text(TextId),
    Combiner(Op),
}

macro_rules! ids {
    ($($id:ident: $field:ident of $item:ty, $variant:ident, $getter:ident;)*) => {$(
        #[doc = concat!("A position in [`Program::", stringify!($field), "`].")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $id(pub u32);

        impl std::ops::Index<$id> for Program {
            type Output = $item;
            fn index(&self, id: $id) -> &$item {
                &self.$field[id.0 as usize]
            }
        }

        impl From<$id> for Operand {
            fn from(id: $id) -> Self {
                Self::$variant(id)
            }
        }

        impl Instr {
            #[doc = concat!("The first ", stringify!($getter), " among the operands.")]
            pub fn $getter(&self) -> Option<$id> {
                self.operands.iter().find_map(|operand| match operand {
                    Operand::$variant(id) => Some(*id),
                    _ => None,
                })
            }
        }
    )*};
}

ids! {
    ArrayId: arrays of Array, Array, array;
    FunctionId: functions of Function, Function, function;
    ImportId: imports of Import, Import, import;
    ExternId: externs of Extern, Extern, external;
    TextId: texts of String, Text, text;
}

impl Program {
    pub fn is_chunk(&self) -> bool {
        !self.exports.is_empty() && !self.is_library
    }

    pub fn has_main(&self) -> bool {
        self.exports.is_empty() && !self.is_library
    }

    /// The function that a `call` names, here or in a library.
    pub fn callee(&self, call: &Instr) -> Option<&Function> {
        (call.function().map(|id| &self[id])).or_else(|| Some(self[call.import()?].definition()))
    }

    /// Every library that it reaches, each after those that it needs.
    pub fn libraries(&self) -> Vec<Arc<Library>> {
        library::with_needs(self.uses.iter().chain(self.imports.iter().map(|it| &it.library)))
    }

    /// For each function, the most instructions that it can run without looping, counting those of
    /// the functions that it calls.
    pub(crate) fn run_lengths(&self) -> Vec<u64> {
        /// A guess, since the body that an `invoke` runs is not known yet.
        const BODY_LENGTH: u64 = 1 << 10;
        let mut lengths: Vec<u64> = Vec::with_capacity(self.functions.len());
        for function in &self.functions {
            let length = |instr: &Instr| match instr.callee() {
                Some(Operand::Function(id)) => lengths[id.0 as usize].saturating_add(1),
                Some(Operand::Import(id)) => self[id].run_length().saturating_add(1),
                _ if instr.op == Op::Invoke => BODY_LENGTH,
                _ => 1,
            };
            lengths.push(function.code.iter().map(length).fold(0, u64::saturating_add));
        }
        lengths
    }

    /// The externs that a function with a `try` may invoke, itself or through its calls.
    pub fn tried_externs(&self) -> impl Iterator<Item = ExternId> {
        let mut is_tried: Vec<bool> = self.functions.iter().map(Function::has_try).collect();
        let mut externs = Vec::new();
        for (id, function) in self.functions.iter().enumerate().rev() {
            for instr in if is_tried[id] { &function.code[..] } else { &[] } {
                instr.function().into_iter().for_each(|callee| is_tried[callee.0 as usize] = true);
                externs.extend(instr.external());
            }
        }
        externs.into_iter()
    }

    /// The extern whose bodies are compiled for `id`, and the params by which they are then
    /// differentiated each time.
    pub fn derivation(&self, mut id: ExternId) -> (&Extern, Vec<&[u32]>) {
        let mut steps = Vec::new();
        while let Some(Derivative { of, by }) = &self[id].derivative {
            steps.insert(0, &by[..]);
            id = *of;
        }
        (&self[id], steps)
    }

    /// For the length of each list, its arrays in order.
    pub fn lists(&self) -> BTreeMap<ArrayId, Vec<ArrayId>> {
        let mut lists = BTreeMap::<_, Vec<_>>::new();
        for instr in self.functions.last().into_iter().flat_map(|main| &main.code) {
            if let (Op::List, &[Operand::Array(array), Operand::Array(length)]) =
                (instr.op, &instr.operands[..])
            {
                lists.entry(length).or_default().push(array);
            }
        }
        lists
    }

    /// The file that an instruction's line is in, and the line there.
    pub fn locate(&self, line: u32) -> (&str, u32) {
        let (file, line) = source::locate(&self.sources, line);
        (file.unwrap_or(&self.source_name), line)
    }

    /// Its own copy of a constant table of another program.
    pub fn find_table(&self, table: &Array) -> Option<ArrayId> {
        let is_copy = |array: &Array| {
            [array.role, table.role] == [Role::Const; 2]
                && Names::base(&array.name) == Names::base(&table.name)
                && (array.element, &array.sizes) == (table.element, &table.sizes)
                && array.values == table.values
        };
        Some(ArrayId(self.arrays.iter().position(is_copy)? as u32))
    }
}

/// Makes names distinct, as `f`, `f#2` and so on.
#[derive(Default)]
pub(crate) struct Names {
    taken: FxHashSet<String>,
    copies: FxHashMap<String, u32>,
}

impl Names {
    pub fn besides<'a>(taken: impl IntoIterator<Item = &'a str>) -> Self {
        Self { taken: taken.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    pub fn claim(&mut self, name: &mut String) {
        let base = name.clone();
        while !self.taken.insert(name.clone()) {
            let copies = self.copies.entry(base.clone()).or_insert(1);
            *copies += 1;
            *name = format!("{base}#{copies}");
        }
    }

    fn base(name: &str) -> &str {
        name.split_once('#').map_or(name, |(base, _)| base)
    }
}

impl Role {
    /// Every role, indexed by its code in `.gvm` files.
    pub const ALL: [Self; 8] = [
        Self::In,
        Self::Out,
        Self::InOut,
        Self::Param,
        Self::Const,
        Self::Scratch,
        Self::Private,
        Self::Table,
    ];

    pub fn name(self) -> &'static str {
        ["in", "out", "inout", "param", "const", "scratch", "private", "table"][self as usize]
    }

    pub fn is_writable(self) -> bool {
        !matches!(self, Self::In | Self::Param | Self::Const | Self::Table)
    }

    /// Whether the caller supplies the contents.
    pub fn is_argument(self) -> bool {
        matches!(self, Self::In | Self::InOut | Self::Param | Self::Table)
    }

    /// Whether the caller knows it by its name.
    pub fn is_interface(self) -> bool {
        self.is_argument() || self.is_result()
    }

    pub fn is_result(self) -> bool {
        matches!(self, Self::Out | Self::InOut)
    }
}

impl Size {
    pub fn fixed(&self) -> Option<u32> {
        match self {
            Self::Fixed(size) => Some(*size),
            Self::Named(_) => None,
        }
    }
}

impl Array {
    /// The number of elements, if every size is fixed. Saturates.
    pub fn fixed_len(&self) -> Option<u64> {
        self.sizes.iter().try_fold(1u64, |len, size| Some(len.saturating_mul(size.fixed()?.into())))
    }

    /// Every index along the axes after the first `leading`, whose sizes are fixed, in row-major order.
    pub fn indices_below(&self, leading: usize) -> Vec<Vec<Operand>> {
        self.sizes[leading..].iter().filter_map(Size::fixed).fold(
            vec![Vec::new()],
            |outer, size| {
                let along = |outer: Vec<Operand>| {
                    (0..size as i32).map(move |it| [&outer[..], &[Operand::constant(it)]].concat())
                };
                outer.into_iter().flat_map(along).collect()
            },
        )
    }
}

impl Function {
    pub fn has_try(&self) -> bool {
        self.code.iter().any(|instr| instr.op == Op::Try)
    }

    /// The prologue of `main`: its code as far as the last `shape`.
    pub fn prologue(&self) -> &[Instr] {
        let last = self.code.iter().rposition(|instr| instr.op == Op::Shape);
        &self.code[..last.map_or(0, |last| last + 1)]
    }

    pub fn new_register(&mut self, ty: Type) -> Reg {
        self.register_count += 1;
        Reg { index: self.register_count - 1, ty }
    }
}

impl Instr {
    pub fn new(
        op: Op,
        results: impl IntoIterator<Item = Reg>,
        operands: impl IntoIterator<Item = Operand>,
        line: u32,
    ) -> Self {
        let (results, operands) = (results.into_iter().collect(), operands.into_iter().collect());
        Self { op, results, operands, line }
    }

    /// The registers that this instruction reads.
    pub fn reads(&self) -> impl Iterator<Item = Reg> {
        self.operands.iter().filter_map(|operand| operand.reg())
    }

    /// Replaces each register that this instruction reads or writes.
    pub fn rename(&mut self, mut replacement: impl FnMut(Reg) -> Reg) {
        for operand in &mut self.operands {
            if let Operand::Reg(reg) = operand {
                *reg = replacement(*reg);
            }
        }
        for reg in &mut self.results {
            *reg = replacement(*reg);
        }
    }

    /// The function or import that this calls.
    pub fn callee(&self) -> Option<Operand> {
        self.operands.first().copied().filter(|_| self.op == Op::Call)
    }

    /// Whether this instruction is closed by an `end`.
    pub fn opens_block(&self) -> bool {
        matches!(self.op, Op::If | Op::Loop | Op::For | Op::Parallel | Op::Block)
    }
}

impl Operand {
    pub fn constant(value: impl Bits) -> Self {
        Self::Const(Scalar::new(value))
    }

    /// The type of a value; `None` for a name.
    pub fn ty(self) -> Option<Type> {
        match self {
            Self::Reg(reg) => Some(reg.ty),
            Self::Const(value) => Some(value.ty),
            _ => None,
        }
    }

    pub fn reg(self) -> Option<Reg> {
        if let Self::Reg(reg) = self { Some(reg) } else { None }
    }

    pub fn array(self) -> Option<ArrayId> {
        if let Self::Array(id) = self { Some(id) } else { None }
    }

    pub fn scalar(self) -> Option<Scalar> {
        if let Self::Const(value) = self { Some(value) } else { None }
    }
}

impl From<Reg> for Operand {
    fn from(reg: Reg) -> Self {
        Self::Reg(reg)
    }
}

impl From<Scalar> for Operand {
    fn from(value: Scalar) -> Self {
        Self::Const(value)
    }
}
