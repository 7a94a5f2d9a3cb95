//! Register allocation that shrinks a function's frame.
//!
//! A compiler gives every value a register of its own, and each thread would have to poison tens of
//! thousands. But most are written and then read with no label between, and those of different
//! stretches of code can share slots.

use crate::POISON;
use crate::code::{Function, Place, SINK, Slot, ZERO};

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Unused,
    /// Used only in this stretch, which writes it before it reads it.
    Within(usize),
    Lasting,
}

/// `labels` holds the position of each label, in order.
pub fn compact(function: &mut Function, labels: &[usize]) {
    let mut lives = vec![Life::Unused; function.slots.len()];
    lives[..=SINK as usize].fill(Life::Lasting);
    for slot in passed_slots(function) {
        lives[*slot as usize] = Life::Lasting;
    }
    for (position, instruction) in function.code.iter().enumerate() {
        let here = Life::Within(labels.partition_point(|&label| label <= position));
        let (writes, reads) = instruction.operands.split_at(instruction.writes.into());
        let reads = reads.iter().chain([&instruction.guard]).map(|&slot| (slot, false));
        let writes = writes.iter().map(|&slot| (slot, instruction.guard == ZERO));
        for (slot, surely_written) in reads.chain(writes) {
            let life = &mut lives[slot as usize];
            let stays = *life == here || *life == Life::Unused && surely_written;
            *life = if stays { here } else { Life::Lasting };
        }
    }

    let lasting = lives.iter().filter(|&&life| life == Life::Lasting).count();
    let (mut slots, mut next_free) = (Vec::new(), vec![lasting; labels.len() + 1]);
    let renumber = |(life, &value)| match life {
        Life::Unused => SINK,
        Life::Within(stretch) => {
            next_free[stretch] += 1;
            next_free[stretch] as Slot - 1
        }
        Life::Lasting => {
            slots.push(value);
            slots.len() as Slot - 1
        }
    };
    let numbers: Vec<Slot> = lives.into_iter().zip(&function.slots).map(renumber).collect();
    slots.resize(next_free.into_iter().max().unwrap_or(lasting), POISON);
    function.slots = slots;

    let code = function.code.iter_mut();
    code.flat_map(|instruction| instruction.operands.iter_mut().chain([&mut instruction.guard]))
        .for_each(|slot| *slot = numbers[*slot as usize]);
    passed_slots(function).for_each(|slot| *slot = numbers[*slot as usize]);
}

/// The slots that hold arguments and results, the function's own and those of its calls.
fn passed_slots(function: &mut Function) -> impl Iterator<Item = &mut Slot> {
    let calls = function.calls.iter_mut().flat_map(|call| [&mut call.arguments, &mut call.results]);
    let lists = calls.chain([&mut function.parameters, &mut function.results]);
    lists.flatten().filter_map(|place| match place {
        Place::Slot(slot) => Some(slot),
        Place::Frame { .. } => None,
    })
}
