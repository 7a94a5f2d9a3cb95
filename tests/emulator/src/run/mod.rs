//! A running kernel: which thread goes next, and when its barriers open.

mod thread;
mod warp;

use std::collections::VecDeque;
use std::sync::Arc;

use crate::code::{Module, Place};
use crate::memory::{Memory, Shared};
use crate::{POISON_BYTE, Result};
use thread::{State, Thread, World};

/// A thread's time slice, in instructions.
const QUANTUM: u64 = 4096;

/// The shape of a launch, along x alone.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub blocks: u32,
    pub threads: u32,
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
    /// How many blocks run at once.
    pub resident_blocks: u32,
}

/// A kernel that has been started.
pub struct Launch {
    module: Arc<Module>,
    kernel: usize,
    grid: Grid,
    argument: u64,
    resident: VecDeque<Block>,
    started_blocks: u32,
    steps: u64,
}

struct Block {
    number: u32,
    threads: Vec<Thread>,
    shared: Shared,
    /// Whether the threads last ran from the highest down.
    backwards: bool,
}

impl Launch {
    /// Starts a [kernel](Module::kernel) that takes one 64-bit parameter.
    pub fn new(module: Arc<Module>, kernel: usize, grid: Grid, argument: u64) -> Result<Self> {
        let function = &module.functions[kernel];
        if !matches!(function.parameters[..], [Place::Frame { bytes: 8, .. }]) {
            return Err(format!("`{}` must take one 64-bit parameter", function.name));
        }
        let threads = 1..=function.most_threads.unwrap_or(1024);
        if grid.blocks == 0 || grid.resident_blocks == 0 || !threads.contains(&grid.threads.into())
        {
            return Err(format!("`{}` cannot be launched as {grid:?}", function.name));
        }
        let resident = VecDeque::new();
        Ok(Self { module, kernel, grid, argument, resident, started_blocks: 0, steps: 0 })
    }

    /// Runs each thread of one block for a time slice, and returns whether the kernel has ended. It
    /// is an error to pass `max_steps` instructions in all.
    pub fn advance(&mut self, memory: &mut Memory, max_steps: u64) -> Result<bool> {
        let Grid { blocks, resident_blocks, .. } = self.grid;
        if self.started_blocks < blocks && self.resident.len() < resident_blocks as usize {
            let block = self.start_block();
            self.resident.push_front(block);
        }
        let Some(mut block) = self.resident.pop_front() else { return Ok(true) };
        let (module, number) = (&*self.module, block.number);
        let (shared, steps) = (&mut block.shared, &mut self.steps);
        let world = &mut World {
            module,
            grid: self.grid,
            block: number,
            global: memory,
            shared,
            steps,
            max_steps,
        };

        block.backwards = !block.backwards;
        let count = block.threads.len();
        for iteration in 0..count {
            let thread =
                &mut block.threads[if block.backwards { count - 1 - iteration } else { iteration }];
            if thread.state == State::Ready {
                thread.run(world, QUANTUM).map_err(|error| thread.blame(module, number, &error))?;
            }
        }
        if block.threads.iter().any(|thread| thread.state != State::Exited) {
            block.synchronise(module)?;
            self.resident.push_back(block);
        }
        Ok(self.resident.is_empty() && self.started_blocks == blocks)
    }

    fn start_block(&mut self) -> Block {
        let number = self.started_blocks;
        self.started_blocks += 1;
        let thread = |thread| Thread::new(&self.module, self.kernel, thread, self.argument);
        let shared = Shared {
            dynamic: vec![POISON_BYTE; self.grid.shared_bytes as usize],
            fixed: vec![POISON_BYTE; self.module.static_shared_bytes],
        };
        let threads = (0..self.grid.threads).map(thread).collect();
        Block { number, threads, shared, backwards: number % 2 == 1 }
    }
}

impl Block {
    /// Ends the waits that can end. It is an error if no thread can go on after that.
    fn synchronise(&mut self, module: &Module) -> Result<()> {
        self.threads.chunks_mut(32).for_each(|lanes| warp::complete(module, lanes));
        if self.threads.iter().any(|thread| thread.state == State::Ready) {
            return Ok(());
        }
        let mut waiting: Vec<_> =
            self.threads.iter_mut().filter(|t| t.state != State::Exited).collect();
        let first = waiting[0].state;
        let stuck = waiting.iter().find_map(|thread| match thread.state {
            State::InWarp(_, mask, _) => {
                Some((thread, format!("the lanes that arrive are not those of mask {mask:#010x}")))
            }
            _ => None,
        });
        let stuck = stuck.or_else(|| {
            let thread = waiting.iter().find(|thread| thread.state != first)?;
            Some((thread, "the block's threads wait at different barriers".into()))
        });
        if let Some((thread, message)) = stuck {
            return Err(thread.blame(module, self.number, &message));
        }
        waiting.iter_mut().for_each(|thread| thread.state = State::Ready);
        Ok(())
    }
}
