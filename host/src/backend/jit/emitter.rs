//! The state of the PTX emitter: register numbering, kernel arguments, and the instructions for
//! each operation.

use std::ops::Range;

use gpuvm_asm::plan::{Code, Label, Part, Plan, Stage, Step, Uniformity, Value, Var};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::launch::{Frame, WARP};
use gpuvm_kernel::{Op, Scalar, Type};
use rustc_hash::FxHashMap;

use super::inline::inline;
use super::objects::Links;
use super::private;
use super::shared_tile::SharedTile;
use super::shared_updates::SharedCopy;
use super::text::{PtxValue, bits, ptx, typed};
use crate::backend::{KernelArg, KernelArgs, large_private_bytes};

/// How many kernel arguments a routine loads once, at its start. Any more would raise its register
/// pressure, and are loaded where they are used.
pub const PRELOADED_ARGUMENTS: usize = 32;

pub struct Emitter<'a> {
    pub plan: &'a Plan,
    pub stage: &'a Stage,
    /// The stage's own code, or a body, whose functions' names start with `prefix`.
    pub part: Part<'a>,
    pub code: &'a Code,
    pub prefix: String,
    pub architecture: u32,
    pub arguments: KernelArgs,
    pub links: Links,
    /// See [`private::layout`].
    pub private: (FxHashMap<ArrayId, Range<u32>>, u32),
    /// In [lockstep](super::lockstep), each item has its own copy of every private array.
    pub private_copies: u32,
    /// The bytes that a unit's private arrays take, or 0 if they lie in local memory.
    pub scratch_per_unit: u32,
    /// The text of the routine being emitted.
    pub text: String,
    /// That routine's trap paths, which go out of line at its end.
    pub cold: String,
    /// The number of the label at which that routine calls `report_trap`, once it has one.
    pub report: Option<u32>,
    /// Which of the thread's items is being emitted. Each has its own copy of the variables.
    pub item: u32,
    /// How far apart the numbers of the thread's items are.
    pub item_stride: u32,
    /// In a [coarsened loop](super::config::loop_coarsening): the number of items that run it
    /// together, and the variables of which they share one copy.
    pub coarsening: (u32, Uniformity),
    /// The predicate that says whether `item` is active and lies inside the stage, if it may not.
    pub guard: Option<PtxValue>,
    /// Whether a trap only sends the thread to the guarded tile, to run its items again in order.
    pub retries_traps: bool,
    pub shared_tile: SharedTile,
    pub shared_copies: Vec<SharedCopy>,
    /// Whether polls are inlined, since a call would tie up registers.
    pub polls_inline: bool,
    variables: u32,
    registers: u32,
    preloaded: FxHashMap<KernelArg, PtxValue>,
    preamble: String,
    uniques: u32,
}

impl<'a> Emitter<'a> {
    pub fn new(plan: &'a Plan, stage: &'a Stage, architecture: u32) -> Self {
        let part = plan.part(&stage.code);
        let scratch_per_unit = WARP * large_private_bytes(plan, stage);
        Self {
            plan,
            stage,
            part,
            code: part.code,
            prefix: String::new(),
            architecture,
            arguments: KernelArgs::default(),
            links: Links::default(),
            private: private::layout(part, scratch_per_unit > 0),
            scratch_per_unit,
            private_copies: 1,
            text: String::new(),
            cold: String::new(),
            report: None,
            item: 0,
            item_stride: WARP,
            coarsening: (1, Uniformity::default()),
            guard: None,
            retries_traps: false,
            shared_tile: SharedTile::Unavailable,
            shared_copies: Vec::new(),
            polls_inline: false,
            variables: 0,
            registers: 0,
            preloaded: FxHashMap::default(),
            preamble: String::new(),
            uniques: 0,
        }
    }

    pub fn switch_to(&mut self, part: Part<'a>, prefix: String) {
        (self.part, self.code, self.private, self.prefix) =
            (part, part.code, private::layout(part, self.scratch_per_unit > 0), prefix);
        self.links.forget_callees();
    }

    pub fn begin_routine(&mut self, routine: usize, items: u32) {
        self.variables = self.code.routines[routine].types.len() as u32;
        self.registers = self.variables * items;
        self.preloaded.clear();
        self.report = None;
    }

    /// The routine's body, in braces. `opening` must set `%frame`.
    pub fn end_routine(&mut self, opening: &str) -> String {
        let mut body = String::from("{\n");
        let count = self.registers.max(1);
        ptx!(body, ".reg .pred %c<{count}>, %test, %fast_path");
        let reserved = "%unit, %tile, %shared_tile, %number, %ticks, %word, %site, %size";
        ptx!(body, ".reg .b32 %n<{count}>, {reserved}");
        ptx!(body, ".reg .b64 %w<{count}>, %frame, %private, %links, %at");
        body += opening;
        for part in [&mut self.preamble, &mut self.text, &mut self.cold] {
            body += &std::mem::take(part);
        }
        body + "}\n\n"
    }

    /// A fresh number, to make a label unique.
    pub fn unique(&mut self) -> u32 {
        self.uniques += 1;
        self.uniques
    }

    pub fn temporary(&mut self, ty: Type) -> PtxValue {
        self.registers += 1;
        PtxValue::Register(self.registers - 1, ty)
    }

    pub fn copy_of(&mut self, word: PtxValue) -> PtxValue {
        let copy = self.temporary(word.ty());
        ptx!(self.text, "mov.{} {copy}, {word}", typed(word.ty()));
        copy
    }

    pub fn register(&self, var: Var) -> PtxValue {
        let item = if self.coarsening.1.is_uniform(var.into()) { 0 } else { self.item };
        PtxValue::Register(item * self.variables + var.index, var.ty)
    }

    /// Calls `write` for each item of a coarsened loop, or once if the step's result is shared.
    pub fn for_each_item(&mut self, step: &Step, mut write: impl FnMut(&mut Self, &Step)) {
        let (items, shared) = &self.coarsening;
        let is_own = matches!(step, Step::Write { .. })
            || matches!(step, Step::Check { .. } | Step::Assert { .. })
                && step.reads().any(|value| !shared.is_uniform(value))
            || step.writes().iter().any(|&var| !shared.is_uniform(var.into()));
        for item in 0..if is_own { *items } else { 1 } {
            self.item = item;
            write(self, step);
        }
        self.item = 0;
    }

    /// A label's name. A kernel may hold a routine twice, coarsened and not, so it has a suffix.
    pub fn label(&self, label: Label) -> String {
        format!("L{}_{}", label.0, self.coarsening.0)
    }

    pub fn operand(&mut self, value: Value) -> PtxValue {
        match value {
            Value::Var(var) => self.register(var),
            Value::Const(Scalar { ty: Type::Bool, bits }) => {
                let condition = self.temporary(Type::Bool);
                ptx!(self.text, "setp.ne.u32 {condition}, {bits}, 0");
                condition
            }
            Value::Const(constant) => PtxValue::Literal(constant),
            Value::Uniform(index, ty) => {
                self.argument(KernelArg::Uniform(self.code.uniforms[index as usize]), ty)
            }
        }
    }

    pub fn argument(&mut self, argument: KernelArg, ty: Type) -> PtxValue {
        if let Some(&register) = self.preloaded.get(&argument) {
            return register;
        }
        let register = self.temporary(ty);
        let place = match argument {
            KernelArg::Array(array, 0) if self.links.inside.is_some() => Links::address_of(array),
            _ => {
                let number = self.arguments.number(argument) as usize;
                format!("%frame+{}", size_of::<Frame>() + 8 * number)
            }
        };
        let mut text = &mut self.text;
        if self.preloaded.len() < PRELOADED_ARGUMENTS {
            self.preloaded.insert(argument, register);
            text = &mut self.preamble;
        }
        load(text, "global.nc", bits(ty), register, &place);
        register
    }

    /// `value` in a form that memory and calls take: a `bool` becomes 0 or 1.
    pub fn word(&mut self, value: Value) -> PtxValue {
        let operand = self.operand(value);
        if operand.ty() != Type::Bool {
            return operand;
        }
        let word = self.temporary(Type::U32);
        ptx!(self.text, "selp.u32 {word}, 1, 0, {operand}");
        word
    }

    /// Emits one operation. Most are [inlined](super::inline) from the kernel library. Those
    /// emitted here either use predicate registers, which a library function cannot take, or are
    /// ones that `ptxas` can fuse with their neighbours.
    pub fn compute(&mut self, op: Op, result: PtxValue, values: &[Value]) {
        let ty = values[values.len() - 1].ty();
        let (mnemonic, suffix) = (op.mnemonic(), typed(ty));
        let opcode = match (op, ty) {
            (Op::Mov, _) | (Op::And | Op::Or | Op::Xor | Op::Not, Type::Bool) => {
                format!("{mnemonic}.{suffix}")
            }
            (Op::Select, Type::Bool) => {
                let (condition, a, b) =
                    (self.operand(values[0]), self.word(values[1]), self.word(values[2]));
                ptx!(self.text, "selp.u32 %word, {a}, {b}, {condition}");
                return ptx!(self.text, "setp.ne.u32 {result}, %word, 0");
            }
            (_, Type::Bool) => return self.compute_on_words(op, result, values),
            (Op::Ne, Type::F32 | Type::F64) => format!("setp.neu.{suffix}"),
            (Op::Eq | Op::Ne | Op::Lt | Op::Le, _) => format!("setp.{mnemonic}.{suffix}"),
            (Op::Select, _) => format!("selp.{suffix}"),
            // The library uses bit masks, which `ptxas` cannot fold into an operand modifier.
            (Op::Neg | Op::Abs, Type::F32 | Type::F64) => format!("{mnemonic}.{suffix}"),
            (Op::Mul | Op::MulHigh, Type::U32) => return self.half_product(op, result, values),
            // With no rounding mode given, the driver's compiler may fuse them.
            (Op::Add | Op::Sub | Op::Mul, Type::F32 | Type::F64)
                if self.plan.settings.fast_math =>
            {
                format!("{mnemonic}.{suffix}")
            }
            _ => return self.compute_on_words(op, result, values),
        };
        let mut operands: Vec<String> =
            values.iter().map(|&value| self.operand(value).to_string()).collect();
        operands.rotate_left(usize::from(op == Op::Select));
        ptx!(self.text, "{opcode} {result}, {}", operands.join(", "));
    }

    /// Random number generators need both halves of a product. With `mul.wide` for each, `ptxas`
    /// merges the two into one instruction.
    fn half_product(&mut self, op: Op, result: PtxValue, values: &[Value]) {
        let [a, b] = [0, 1].map(|at| self.operand(values[at]));
        ptx!(self.text, "mul.wide.u32 %at, {a}, {b}");
        match op {
            Op::Mul => ptx!(self.text, "cvt.u32.u64 {result}, %at"),
            _ => ptx!(self.text, "mov.b64 {{%word, {result}}}, %at"),
        }
    }

    fn compute_on_words(&mut self, op: Op, result: PtxValue, values: &[Value]) {
        let words: Vec<PtxValue> = values.iter().map(|&value| self.word(value)).collect();
        let word = if result.ty() == Type::Bool { self.temporary(Type::U32) } else { result };
        self.inline("op", op, values[values.len() - 1].ty(), &words, word);
        if word != result {
            ptx!(self.text, "setp.ne.u32 {result}, {word}, 0");
        }
    }

    /// Inlines the kernel library's function `{family}_{op}_{ty}`.
    pub fn inline(
        &mut self,
        family: &str,
        op: Op,
        ty: Type,
        arguments: &[PtxValue],
        result: PtxValue,
    ) {
        let (name, unique) = (format!("{family}_{}_{ty}", op.mnemonic()), self.unique());
        inline(&mut self.text, self.architecture, &name, arguments, result, unique);
    }
}

/// Loads a register of any type. A predicate is loaded as a word, and compared with 0.
pub fn load(text: &mut String, space: &str, suffix: &str, to: PtxValue, from: &str) {
    if to.ty() == Type::Bool {
        ptx!(text, "ld.{space}.{suffix} %word, [{from}]");
        ptx!(text, "setp.ne.u32 {to}, %word, 0");
    } else {
        ptx!(text, "ld.{space}.{suffix} {to}, [{from}]");
    }
}
