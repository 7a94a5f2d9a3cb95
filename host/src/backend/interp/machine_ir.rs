//! The machine IR: interpreter instructions whose virtual registers, jumps and link symbols are not
//! yet resolved.

use std::num::NonZero;

use gpuvm_asm::plan::Var;
use gpuvm_asm::program::{ArrayId, ExternId};
use gpuvm_kernel::encoding::{BitField, Instruction};
use gpuvm_kernel::{Op, Type};
use rustc_hash::FxHashMap;

use super::allocate::{CallFrame, VRegLocation};
use crate::backend::KernelArg;

/// A virtual register. A routine's variables come first. Then come its return address, and the
/// params and results of the routines that it calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct VReg(NonZero<u32>);

impl VReg {
    pub fn at(index: usize) -> Self {
        Self(NonZero::<u32>::MIN.saturating_add(index as u32))
    }

    pub fn of(var: Var) -> Self {
        Self::at(var.index as usize)
    }

    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// How a virtual register is used, and where it has been allocated.
#[derive(Clone, Copy, Default)]
pub struct UseInfo {
    /// The number of reads other than from the accumulator, weighted by loop depth.
    pub reads: u32,
    /// Those of the reads that load it into the accumulator.
    pub loads: u32,
    /// Whether some operation reads it as `b`, and has no handler that takes `b` from a register.
    pub needs_memory: bool,
    /// Set from the start (precoloured) for another routine's params and results.
    pub location: Option<VRegLocation>,
}

impl UseInfo {
    /// Any instruction can load a slot, but loading a register takes an instruction of its own.
    pub fn prefers_memory(&self) -> bool {
        self.needs_memory || self.loads > self.reads / 2
    }
}

/// An operand that is resolved when routines are linked.
#[derive(Clone, Copy)]
pub enum LinkSymbol {
    Argument(KernelArg),
    /// The row of an element of a private array.
    Private(ArrayId, u32),
    /// A row among the stacks of reductions.
    Stack(u32),
    InvokeSite(u32),
    /// It goes in the head of `c`, whose `b` is for the jump.
    Label(u32),
    /// The distance to a routine's start.
    Routine(usize),
}

/// Indices for the two operands of a [`MachineInstr`].
pub const B: usize = 0;
pub const C: usize = 1;

#[derive(Clone, Copy)]
pub struct Comparison {
    pub op: Op,
    pub ty: Type,
    pub is_b_first: bool,
}

#[derive(Clone, Copy, Default)]
pub struct MachineInstr {
    /// Here `b` may be any kind of word. The assembler adds the `FETCH` that it needs.
    pub instruction: Instruction,
    pub c: Option<Instruction>,
    /// The virtual registers for the accumulator, `b` and `c`.
    pub reads: [Option<VReg>; 3],
    pub store: Option<VReg>,
    pub is_masked: bool,
    /// An operation whose handler the assembler picks, by where its operands and result lie. Until
    /// then only the form `Twice` has a handler set, and the flag says that `b` comes first.
    pub specialised: Option<(Op, Type)>,
    /// Likewise, a comparison that a branch makes.
    pub comparison: Option<Comparison>,
    /// Whether it only stores the counter that a `COUNT` gives, which a cell has had already.
    pub is_counter_store: bool,
    /// Whether anything jumps to it.
    pub is_target: bool,
    /// The step that this jumps to.
    pub jump: Option<u32>,
    /// Whether `b`, and `c`, is a position in [`MachineRoutine::symbols`].
    pub is_symbol: [bool; 2],
}

/// `operands` are `b`, and `c` if the handler has one. A jump's distance is set later.
pub fn instr<const N: usize>(handler: u32, operands: [u32; N]) -> MachineInstr {
    let instruction = Instruction::new(handler, operands.first().copied().unwrap_or(0));
    MachineInstr {
        instruction,
        c: operands.get(1).map(|&c| Instruction::new(0, c)),
        ..MachineInstr::default()
    }
}

impl MachineInstr {
    pub fn flagged(self, flag: bool) -> Self {
        Self { instruction: self.instruction.plus(BitField::FLAG, flag.into()), ..self }
    }

    /// With a field of one bit set.
    pub fn with(self, field: BitField) -> Self {
        Self { instruction: self.instruction.plus(field, 1), ..self }
    }

    pub fn operand(&mut self, which: usize) -> &mut Instruction {
        if which == B { &mut self.instruction } else { self.c.get_or_insert_default() }
    }
}

pub struct Invocation {
    pub table: ExternId,
    pub axis: Option<usize>,
    /// The position of the `INVOKE` among the machine instructions.
    pub instr: usize,
    pub arguments: Vec<VReg>,
    /// All results but the last, which comes back in the accumulator.
    pub results: Vec<VReg>,
}

#[derive(Default)]
pub struct MachineRoutine {
    pub instrs: Vec<MachineInstr>,
    /// By virtual register. The allocator takes these.
    pub use_info: Vec<UseInfo>,
    pub link: Option<VReg>,
    /// The first instruction of each step that is a jump target.
    pub targets: FxHashMap<u32, usize>,
    pub symbols: Vec<LinkSymbol>,
    pub invokes: Vec<Invocation>,
    /// The first instruction after the prelude.
    pub after_prelude: usize,
    /// The first instruction that reduces a total, or for a body the jump back to its caller.
    pub ending: usize,
    /// The largest frame of any callee.
    pub below: CallFrame,
}

impl MachineRoutine {
    /// The position in the assembled code of each use of a symbol, given those of the instructions.
    pub fn place_symbols(&self, positions: &[(usize, usize)]) -> Vec<(usize, LinkSymbol)> {
        let mut placed = Vec::with_capacity(self.symbols.len());
        let all = self.instrs.iter().zip(positions).filter(|_| !self.symbols.is_empty());
        for (instr, &(_, last)) in all {
            let symbol = |operand: Instruction| self.symbols[operand.b as usize];
            if instr.is_symbol[B] {
                let at = last - usize::from(instr.c.is_some());
                // A specialised operation's argument is named by the `FETCH` just before.
                let is_fetched = instr.specialised.is_some();
                placed.push((at - usize::from(is_fetched), symbol(instr.instruction)));
            }
            placed.extend(instr.c.filter(|_| instr.is_symbol[C]).map(|c| (last, symbol(c))));
        }
        placed
    }
}
