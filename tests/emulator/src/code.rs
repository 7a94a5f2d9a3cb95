//! PTX once it is decoded.
//!
//! Registers and constants alike are slots of 64 bits in a call's frame. An instruction reads only
//! as many bits as its type has, so the rest of a slot may hold anything.

use crate::arithmetic::Operation;
use crate::memory::{Memory, Space};
use crate::opcode::Type;
use crate::{Result, parse};

pub type Slot = u32;

/// Holds 0: the guard of an unconditional instruction, and any operand that is not there.
pub const ZERO: Slot = 0;
/// Holds the local address of the call's `.local` and `.param` variables.
pub const FRAME: Slot = 1;
/// The carry flag.
pub const CARRY: Slot = 2;
/// Takes results that nobody wants.
pub const SINK: Slot = 3;

/// A parsed PTX module.
#[derive(Default)]
pub struct Module {
    pub(crate) text: String,
    pub(crate) functions: Vec<Function>,
    pub(crate) static_shared_bytes: usize,
    /// The allocations that hold its `.global` and `.const` variables.
    pub(crate) variables: Vec<u64>,
}

impl Module {
    /// Parses `text` for a GPU of `architecture`, and puts its variables in `memory`. It may be
    /// several modules in a row, which share their `.visible` and `.extern` functions.
    pub fn parse(text: &str, architecture: u32, memory: &mut Memory) -> Result<Self> {
        parse::module(text, architecture, memory)
    }

    /// The number of the kernel called `name`.
    pub fn kernel(&self, name: &str) -> Result<usize> {
        let found = self.functions.iter().position(|f| f.is_kernel && f.name == name);
        found.ok_or_else(|| format!("the module has no kernel `{name}`"))
    }

    /// What a linker requires: that each function is defined, and that each kernel allows the
    /// `registers` which the greediest object may use.
    pub fn check_links(&self, registers: u32) -> Result<()> {
        for Function { name, code, most_threads, least_blocks, .. } in &self.functions {
            let threads = most_threads.unwrap_or(1) * least_blocks.unwrap_or(1);
            if code.is_empty() {
                return Err(format!("`{name}` is declared, but not defined"));
            } else if threads * u64::from(registers) > 1 << 16 {
                return Err(format!("`{name}` does not allow {registers} registers"));
            }
        }
        Ok(())
    }

    pub fn static_shared_bytes(&self) -> usize {
        self.static_shared_bytes
    }

    /// Frees the module's variables.
    pub fn unload(&self, memory: &mut Memory) -> Result<()> {
        self.variables.iter().try_for_each(|&address| memory.free(address))
    }
}

/// Line `line` of `text`, to go under a message.
pub fn quote(text: &str, line: u32) -> String {
    format!("\n{line:>7} | {}", text.lines().nth(line as usize - 1).unwrap_or_default().trim())
}

#[derive(Default)]
pub struct Function {
    pub name: String,
    pub is_kernel: bool,
    /// From `.maxntid` or `.reqntid`.
    pub most_threads: Option<u64>,
    /// From `.minnctapersm`.
    pub least_blocks: Option<u64>,
    pub parameters: Vec<Place>,
    pub results: Vec<Place>,
    /// Empty if the function is only declared.
    pub code: Vec<Instruction>,
    /// What the slots hold on entry.
    pub slots: Vec<u64>,
    pub frame_bytes: usize,
    /// The position in `code` of each label that a branch names.
    pub targets: Vec<usize>,
    pub calls: Vec<Call>,
}

/// Where an argument or a result is kept.
#[derive(Clone, Copy)]
pub enum Place {
    Slot(Slot),
    Frame { offset: usize, bytes: usize },
}

pub struct Call {
    pub arguments: Vec<Place>,
    pub results: Vec<Place>,
}

pub struct Instruction {
    pub action: Action,
    /// The instruction is skipped if this slot's low bit is `skip_on`.
    pub guard: Slot,
    pub skip_on: bool,
    /// The slots that it writes, then those that it reads.
    pub operands: [Slot; 6],
    pub writes: u8,
    pub line: u32,
}

/// What an instruction does, with its operands in order.
pub enum Action {
    /// Result, then up to four sources.
    Compute(Operation),
    /// Result.
    Special(Special),
    /// A result for each element, then the address.
    Load(Access),
    /// The address, then each element.
    Store(Access),
    /// The old value, the address, then up to two more sources for the operation.
    Atomic(Access, Operation),
    /// An index, which picks one of `count` of the function's targets.
    Branch {
        first: usize,
        count: usize,
    },
    /// The callee's address. The number is an index into the function's calls.
    Call(usize),
    Return,
    Exit,
    Trap,
    /// Two results, three sources, then the mask of lanes that take part.
    Warp(Collective),
    /// The barrier's number.
    Barrier,
}

#[derive(Clone, Copy)]
pub struct Access {
    pub space: Space,
    pub ty: Type,
    pub elements: u8,
    /// Whether the address is in a 32-bit register.
    pub narrow: bool,
    pub offset: i64,
}

#[derive(Clone, Copy)]
pub enum Special {
    Constant(u64),
    Thread,
    Threads,
    Block,
    Blocks,
    Lane,
    Warp,
    /// The mask of the lanes below this one, of this one, and of those above, each if wanted.
    LaneMask([bool; 3]),
    DynamicSharedBytes,
    /// Counts the launch's instructions, so that runs repeat exactly.
    Clock,
}

/// Something that the lanes of a warp do together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Collective {
    Sync,
    ActiveMask,
    Shuffle(Shuffle),
    All,
    Any,
    Uniform,
    Ballot,
    Match(Type),
    Reduce(Reduction, Type),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reduction {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
}
