//! An instance's arrays: [`bind`] makes them of the caller's inputs, each lives in a [`Buffer`], and
//! [`results`] hands them back.

mod bind;
mod budget;
mod buffer;
mod results;

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use gpuvm_asm::plan::Plan;
use gpuvm_asm::program::ArrayId;

pub use bind::{ArrayNames, check_memory, check_overlaps, device_memory, size_text};
use budget::Budget;
pub use buffer::{Buffer, SharedInputs, Snapshot};
pub use results::Outputs;
use results::ResultDestination;

use super::trap;
use crate::Result;
use crate::array::view::Claim;
use crate::device::{Device, Stream};

pub struct Arrays {
    plan: Arc<Plan>,
    device: Device,
    stream: Stream,
    /// By array id.
    buffers: Vec<Buffer>,
    /// For each result that does not go to a new array on the host.
    destinations: BTreeMap<ArrayId, ResultDestination>,
    /// They keep other runs away from the caller's writable views.
    claims: Vec<Claim>,
    pub budget: Budget,
    is_detached: bool,
    /// See [`Inputs::zeroed`](super::Inputs).
    zeroed: Vec<ArrayId>,
}

impl Index<ArrayId> for Arrays {
    type Output = Buffer;

    fn index(&self, id: ArrayId) -> &Buffer {
        &self.buffers[id.0 as usize]
    }
}

impl IndexMut<ArrayId> for Arrays {
    fn index_mut(&mut self, id: ArrayId) -> &mut Buffer {
        &mut self.buffers[id.0 as usize]
    }
}

impl Arrays {
    /// By array id.
    pub fn shapes(&self) -> Vec<&[usize]> {
        self.buffers.iter().map(Buffer::shape).collect()
    }

    /// Carries out the `swap` on `line`.
    pub fn swap(&mut self, [first, second]: [ArrayId; 2], line: u32) -> Result<()> {
        if self[first].shape() != self[second].shape() {
            let [first, second] = [first, second]
                .map(|id| format!("`{}` is {:?}", self.plan.array(id).name, self[id].shape()));
            let message = format!("`swap` needs equal shapes, but {first} and {second}");
            return Err(trap::at_line(&self.plan, line, message).into());
        }
        self.buffers.swap(first.0 as usize, second.0 as usize);
        Ok(())
    }

    /// Gives the first array of each pair the buffer that the second had, as a graph's swaps have.
    pub fn permute(&mut self, moves: &[(ArrayId, ArrayId)]) {
        let mut moves = moves.to_vec();
        while let Some((array, origin)) = moves.pop() {
            self.buffers.swap(array.0 as usize, origin.0 as usize);
            moves
                .iter_mut()
                .filter(|(_, from)| *from == array)
                .for_each(|(_, from)| *from = origin);
        }
    }

    /// Whether the caller has any of them on a GPU, or wants it there.
    pub fn has_resident(&self) -> bool {
        self.buffers.iter().any(Buffer::is_resident)
    }

    /// For a run that has been queued, or captured. What is queued behind it may use its scratch
    /// memory, and the caller's stream may be gone by the time that results are fetched.
    pub fn leave_callers_stream(&mut self) {
        for (array, buffer) in self.plan.arrays.iter().zip(&mut self.buffers) {
            if !array.role.is_result() || self.stream.is_captured() {
                buffer.free_after_work();
            }
            buffer.stream = Stream::OWN;
        }
        self.stream = Stream::OWN;
    }

    /// Frees all the memory. No array may be used after this.
    pub fn free(&mut self) {
        (self.destinations, self.buffers, self.claims) = Default::default();
    }
}
