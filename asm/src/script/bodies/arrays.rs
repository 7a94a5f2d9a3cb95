//! The arrays that a chunk adds to its script's, all of which must be private.
//!
//! A constant table becomes a private array, which each function that reads it fills. No two bodies
//! run at once, so arrays that they declare alike become one.

use std::ops::Range;

use gpuvm_kernel::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::supply::all_elements;
use crate::Program;
use crate::program::{ArrayId, Instr, Operand, Role};

/// Makes the chunk's own arrays, which start at `first`, private, and merges those that different
/// bodies declare alike. `bodies` gives the positions of the arrays that each declares.
pub fn settle(chunk: &mut Program, first: usize, bodies: impl Iterator<Item = Range<usize>>) {
    if chunk.arrays.len() == first {
        return;
    }
    fill_tables(chunk, first);
    for array in &mut chunk.arrays[first..] {
        (array.role, array.values) = (Role::Private, None);
    }

    // For each array, the first that can serve for it.
    let mut twins: Vec<usize> = (0..chunk.arrays.len()).collect();
    let mut known = FxHashMap::default();
    for body in bodies {
        let mut repeats = FxHashMap::<_, u32>::default();
        for position in body {
            let array = &chunk.arrays[position];
            let kind = (&array.name, array.element, &array.sizes);
            let repeat = *repeats.entry(kind).and_modify(|count| *count += 1).or_default();
            twins[position] = *known.entry((kind, repeat)).or_insert(position);
        }
    }

    let own = chunk.arrays.split_off(first);
    let mut ids = vec![None; own.len()];
    let code = chunk.functions.iter_mut().flat_map(|function| &mut function.code);
    for operand in code.flat_map(|instr| &mut instr.operands) {
        let Operand::Array(id) = operand else { continue };
        let Some(position) = twins[id.0 as usize].checked_sub(first) else { continue };
        *id = *ids[position].get_or_insert_with(|| {
            chunk.arrays.push(own[position].clone());
            ArrayId(chunk.arrays.len() as u32 - 1)
        });
    }
}

fn fill_tables(chunk: &mut Program, first: usize) {
    for function in &mut chunk.functions {
        let (mut filled, mut fill) = (FxHashSet::default(), Vec::new());
        for instr in &function.code {
            let Some(id) = instr.array().filter(|id| id.0 as usize >= first) else { continue };
            let array = &chunk.arrays[id.0 as usize];
            let Some(values) = array.values.as_ref().filter(|_| filled.insert(id)) else {
                continue;
            };
            fill.push(Instr::new(Op::Clear, [], [id.into()], instr.line));
            for (cell, &value) in all_elements(id, array).iter().zip(values) {
                let operands = cell.operands().chain([value.into()]);
                fill.push(Instr::new(Op::Store, [], operands, instr.line));
            }
        }
        function.code.splice(..0, fill);
    }
}
