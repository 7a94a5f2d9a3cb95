//! One thread, run until it must wait for others.

use std::sync::LazyLock;
use std::time::Instant;

use super::Grid;
use crate::code::{
    Access, Action, Collective, FRAME, Function, Instruction, Module, Place, Special, quote,
};
use crate::memory::{self, FUNCTIONS, LOCAL_START, Memory, Shared};
use crate::{POISON_BYTE, Result};

/// Clocks count real nanoseconds, so that a kernel can keep to a time limit.
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

const DEEPEST_CALL: usize = 1024;

/// All that a thread can reach beyond its own registers and stack.
pub struct World<'a> {
    pub module: &'a Module,
    pub grid: Grid,
    pub block: u32,
    pub global: &'a mut Memory,
    pub shared: &'a mut Shared,
    /// The instructions that the launch has run.
    pub steps: &'a mut u64,
    pub max_steps: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Ready,
    /// Waiting for the lanes in the mask, with the instruction's sources.
    InWarp(Collective, u32, [u64; 3]),
    /// Waiting at the barrier with this number.
    InBlock(u32),
    Exited,
}

#[derive(Clone, Copy)]
struct Frame {
    function: usize,
    /// The instruction after the one last begun.
    next: usize,
    first_slot: usize,
    first_byte: usize,
}

pub struct Thread {
    pub state: State,
    /// `%tid.x`.
    number: u32,
    frame: Frame,
    callers: Vec<Frame>,
    slots: Vec<u64>,
    local: Vec<u8>,
}

/// What stops a thread's straight run through one function.
enum Stop {
    Become(State),
    Call(usize, u64),
    Return,
}

impl Thread {
    pub fn new(module: &Module, kernel: usize, number: u32, argument: u64) -> Self {
        let frame = Frame { function: kernel, next: 0, first_slot: 0, first_byte: 0 };
        let (callers, slots, local) = Default::default();
        let mut thread = Self { state: State::Ready, number, frame, callers, slots, local };
        thread.enter(module, kernel);
        memory::write(&mut thread.local[..8], argument);
        thread
    }

    /// Runs until the thread waits or ends, or has had about `quantum` instructions.
    pub fn run(&mut self, world: &mut World, quantum: u64) -> Result<()> {
        let (module, end) = (world.module, *world.steps + quantum);
        self.state = loop {
            match self.run_frame(world, end)? {
                Stop::Call(site, address) => self.call(module, site, address)?,
                Stop::Return if !self.callers.is_empty() => self.leave(module),
                Stop::Return => break State::Exited,
                Stop::Become(state) => break state,
            }
        };
        Ok(())
    }

    /// Where the thread is, to tell whether another is at the same instruction.
    pub fn position(&self) -> (usize, usize) {
        (self.frame.function, self.frame.next)
    }

    /// Ends a wait in a warp, with the instruction's results.
    pub fn resume(&mut self, module: &Module, results: [u64; 2]) {
        for (slot, result) in self.frame.instruction(module).operands.into_iter().zip(results) {
            self.slots[self.frame.first_slot + slot as usize] = result;
        }
        self.state = State::Ready;
    }

    /// `message`, with the thread and the lines of the calls that it is in.
    pub fn blame(&self, module: &Module, block: u32, message: &str) -> String {
        let frames = self.callers.iter().chain([&self.frame]).rev();
        let lines: String =
            frames.map(|f| quote(&module.text, f.instruction(module).line)).collect();
        let (number, function) = (self.number, &module.functions[self.frame.function].name);
        format!("{message} (block {block}, thread {number}, in `{function}`){lines}")
    }

    fn run_frame(&mut self, world: &mut World, end: u64) -> Result<Stop> {
        let Function { code, targets, .. } = &world.module.functions[self.frame.function];
        let slots = &mut self.slots[self.frame.first_slot..];
        loop {
            let instruction = &code[self.frame.next];
            self.frame.next += 1;
            *world.steps += 1;
            if (slots[instruction.guard as usize] & 1 == 1) == instruction.skip_on {
                continue;
            }
            let at = |operand: usize| instruction.operands[operand] as usize;
            match &instruction.action {
                Action::Compute(operation) => {
                    slots[at(0)] =
                        operation(slots[at(1)], slots[at(2)], slots[at(3)], slots[at(4)]);
                }
                Action::Special(special) => slots[at(0)] = world.special(*special, self.number),
                Action::Load(access) => {
                    let (count, size) = (access.elements.into(), access.ty.bytes());
                    let bytes = world.reach(&mut self.local, access, slots[at(count)])?;
                    for index in 0..count {
                        let word = memory::read(&bytes[index * size..][..size]);
                        slots[at(index)] = access.ty.value(word) as u64;
                    }
                }
                Action::Store(access) => {
                    let bytes = world.reach(&mut self.local, access, slots[at(0)])?;
                    let size = access.ty.bytes();
                    for index in 0..access.elements.into() {
                        memory::write(&mut bytes[index * size..][..size], slots[at(index + 1)]);
                    }
                }
                Action::Atomic(access, update) => {
                    let bytes = world.reach(&mut self.local, access, slots[at(1)])?;
                    let old = memory::read(bytes);
                    memory::write(bytes, update(old, slots[at(2)], slots[at(3)], 0));
                    slots[at(0)] = old;
                }
                &Action::Branch { first, count } => {
                    let index = slots[at(0)] as u32 as usize;
                    if index >= count {
                        return Err(format!("index {index} is outside {count} branch targets"));
                    }
                    if *world.steps > world.max_steps {
                        return Err(format!(
                            "still running after {} instructions",
                            world.max_steps
                        ));
                    }
                    self.frame.next = targets[first + index];
                    if *world.steps >= end {
                        return Ok(Stop::Become(State::Ready));
                    }
                }
                &Action::Call(site) => return Ok(Stop::Call(site, slots[at(0)])),
                Action::Return => return Ok(Stop::Return),
                Action::Exit => return Ok(Stop::Become(State::Exited)),
                Action::Trap => return Err("trap".into()),
                &Action::Warp(collective) => {
                    let (sources, mask) = ([2, 3, 4].map(|n| slots[at(n)]), slots[at(5)] as u32);
                    return Ok(Stop::Become(State::InWarp(collective, mask, sources)));
                }
                Action::Barrier => return Ok(Stop::Become(State::InBlock(slots[at(0)] as u32))),
            }
        }
    }

    fn enter(&mut self, module: &Module, function: usize) {
        let Function { slots, frame_bytes, .. } = &module.functions[function];
        let (first_slot, first_byte) = (self.slots.len(), self.local.len().next_multiple_of(16));
        self.slots.extend_from_slice(slots);
        self.slots[first_slot + FRAME as usize] = LOCAL_START + first_byte as u64;
        self.local.resize(first_byte + frame_bytes, POISON_BYTE);
        self.frame = Frame { function, next: 0, first_slot, first_byte };
    }

    fn call(&mut self, module: &Module, site: usize, address: u64) -> Result<()> {
        let index = address.wrapping_sub(FUNCTIONS) as usize;
        let callee = module.functions.get(index).filter(|callee| !callee.code.is_empty());
        let callee = callee.ok_or("the module does not define the function called")?;
        let caller = self.frame;
        let call = &module.functions[caller.function].calls[site];
        if !fit(&call.arguments, &callee.parameters) || !fit(&call.results, &callee.results) {
            return Err(format!("the call does not match the parameters of `{}`", callee.name));
        }
        if self.callers.len() == DEEPEST_CALL {
            return Err("the stack overflowed".into());
        }
        self.callers.push(caller);
        self.enter(module, index);
        self.pass((caller, &call.arguments), (self.frame, &callee.parameters));
        Ok(())
    }

    fn leave(&mut self, module: &Module) {
        let callee = self.frame;
        self.frame = self.callers.pop().expect("a kernel exits instead");
        let caller = &module.functions[self.frame.function];
        let Action::Call(site) = self.frame.instruction(module).action else { unreachable!() };
        let results = &module.functions[callee.function].results;
        self.pass((callee, results), (self.frame, &caller.calls[site].results));
        self.slots.truncate(callee.first_slot);
        self.local.truncate(self.frame.first_byte + caller.frame_bytes);
    }

    fn pass(&mut self, (from, sources): (Frame, &[Place]), (to, places): (Frame, &[Place])) {
        for (&source, &place) in sources.iter().zip(places) {
            let word = match (source, place) {
                (Place::Frame { offset, bytes }, Place::Frame { offset: target, .. }) => {
                    let start = from.first_byte + offset;
                    self.local.copy_within(start..start + bytes, to.first_byte + target);
                    continue;
                }
                (Place::Frame { offset, bytes }, _) => {
                    memory::read(&self.local[from.first_byte + offset..][..bytes])
                }
                (Place::Slot(slot), _) => self.slots[from.first_slot + slot as usize],
            };
            match place {
                Place::Slot(slot) => self.slots[to.first_slot + slot as usize] = word,
                Place::Frame { offset, bytes } => {
                    memory::write(&mut self.local[to.first_byte + offset..][..bytes], word);
                }
            }
        }
    }
}

/// Whether values can pass between the two lists.
fn fit(these: &[Place], those: &[Place]) -> bool {
    these.len() == those.len()
        && these.iter().zip(those).all(|pair| match pair {
            (Place::Frame { bytes, .. }, Place::Frame { bytes: other, .. }) => bytes == other,
            (Place::Frame { bytes, .. }, _) | (_, Place::Frame { bytes, .. }) => *bytes <= 8,
            _ => true,
        })
}

impl Frame {
    fn instruction(self, module: &Module) -> &Instruction {
        &module.functions[self.function].code[self.next.saturating_sub(1)]
    }
}

impl World<'_> {
    #[inline(always)]
    fn reach<'a>(
        &'a mut self,
        local: &'a mut [u8],
        access: &Access,
        base: u64,
    ) -> Result<&'a mut [u8]> {
        let address = base.wrapping_add_signed(access.offset);
        let address = if access.narrow { address as u32 as u64 } else { address };
        let length = access.ty.bytes() * usize::from(access.elements);
        memory::reach((self.global, self.shared, local), access.space, address, length)
    }

    fn special(&self, special: Special, thread: u32) -> u64 {
        let lane = thread % 32;
        u64::from(match special {
            Special::Constant(value) => return value,
            Special::Clock => return START.elapsed().as_nanos() as u64,
            Special::Thread => thread,
            Special::Threads => self.grid.threads,
            Special::Block => self.block,
            Special::Blocks => self.grid.blocks,
            Special::Lane => lane,
            Special::Warp => thread / 32,
            Special::DynamicSharedBytes => self.grid.shared_bytes,
            Special::LaneMask(wanted) => {
                let masks = [(1 << lane) - 1, 1 << lane, !1 << lane].into_iter().zip(wanted);
                masks.filter_map(|(mask, wanted): (u32, _)| wanted.then_some(mask)).sum()
            }
        })
    }
}
