//! Turns a [`Body`] back into plain bytecode, without the gets and sets that are not needed.
//!
//! A value is a candidate for coalescing with the variable that it was read from, or that it is
//! about to be written to. If that variable still holds the value at each of its uses, the two
//! share a register.

use gpuvm_kernel::Op;

use super::body::{Body, PerRegister};
use super::cells::{Cell, Contents};
use super::structure;
use crate::program::{Function, Reg};

pub fn coalesce(body: Body, function: &mut Function) {
    let coalesced = coalesced(&body);
    let mut numbers = PerRegister::new(body.registers.count(), None);
    function.register_count = 0;
    let mut renumber = |reg: Reg| {
        let reg = coalesced[reg].unwrap_or(reg);
        *numbers[reg].get_or_insert_with(|| function.new_register(reg.ty))
    };
    let Body { mut params, mut code, .. } = body;
    params.iter_mut().for_each(|param| *param = renumber(*param));
    code.retain_mut(|instr| {
        instr.rename(&mut renumber);
        instr.op != Op::Mov || instr.operands[0] != instr.results[0].into()
    });
    (function.params, function.code) = (params, code);
}

/// For each value, the variable whose register it can share.
fn coalesced(body: &Body) -> PerRegister<Option<Reg>> {
    let Body { code, registers, .. } = body;
    let count = registers.count();
    let mut coalesced = PerRegister::new(count, None);
    let mut contents = Contents::new(count);
    // Times count instructions from 1; parameters are made at 0.
    let mut made_at = PerRegister::new(count, Some(0));
    let mut touched_at = PerRegister::new(count, 0);
    let mut run_start = 0;
    for (time, instr) in (1..).zip(code) {
        for value in instr.reads() {
            match coalesced[value] {
                Some(candidate)
                    if contents.get(Cell::Register(candidate)) == Some(value.into()) =>
                {
                    touched_at[candidate] = time;
                }
                _ => coalesced[value] = None,
            }
        }
        if let Some(variable) = registers.got_by(instr) {
            let value = instr.results[0];
            (coalesced[value], made_at[value]) = (Some(variable), None);
            contents.set(Cell::Register(variable), Some(value.into()));
            touched_at[variable] = time;
        } else if let Some(variable) = registers.set_by(instr) {
            // The value can be made in the variable if nothing has needed the old one since.
            if let Some(value) = instr.operands[0].reg()
                && made_at[value].is_some_and(|made| made >= run_start.max(touched_at[variable]))
            {
                (coalesced[value], made_at[value]) = (Some(variable), None);
            }
            contents.set(Cell::Register(variable), Some(instr.operands[0]));
            touched_at[variable] = time;
        } else {
            instr.results.iter().for_each(|&value| made_at[value] = Some(time));
            if structure::ends_run(instr) {
                contents.follow(instr, &code[time..]);
                run_start = time + 1;
            }
        }
    }
    coalesced
}
