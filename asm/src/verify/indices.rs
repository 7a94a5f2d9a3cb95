//! The rules that let later passes index tables, and trust each operand taken alone.

use gpuvm_kernel::{Op, Scalar, Type};

use super::{Checked, Location, Violation, sites, with_ids};
use crate::Program;
use crate::program::limits::MAX_REGISTERS;
use crate::program::{ArrayId, ExternId, FunctionId, ImportId, Operand, Reg, TextId};

pub(super) fn check(program: &Program) -> Checked {
    for (id, function) in with_ids(&program.functions, FunctionId) {
        ensure!(
            function.register_count <= MAX_REGISTERS,
            Location::Function(id),
            "a function may have at most {MAX_REGISTERS} registers"
        );
        let mut types = RegisterTypes(vec![None; function.register_count as usize]);
        for &param in &function.params {
            types.check(param, Location::Function(id))?;
        }
        for (site, instr) in sites(program, id) {
            let (place, op) = (Location::Instr(site), instr.op);
            ensure!(!op.is_internal(), place, "`{}` is internal to the loader", op.mnemonic());
            ensure!(instr.line > 0, place, "lines are numbered from 1");
            for (index, &operand) in instr.operands.iter().enumerate() {
                let place = Location::Operand(site, index);
                match operand {
                    Operand::Reg(reg) => types.check(reg, place)?,
                    Operand::Const(value) => check_constant(value, place)?,
                    Operand::Array(ArrayId(array)) => {
                        let exists = (array as usize) < program.arrays.len();
                        ensure!(exists, place, "there is no array {array}");
                    }
                    Operand::Extern(ExternId(id)) => {
                        let exists = (id as usize) < program.externs.len();
                        ensure!(exists, place, "there is no extern {id}");
                    }
                    Operand::Import(ImportId(id)) => {
                        let exists = (id as usize) < program.imports.len();
                        ensure!(exists, place, "there is no import {id}");
                    }
                    Operand::Text(TextId(text)) => {
                        let exists = (text as usize) < program.texts.len();
                        ensure!(exists, place, "there is no text {text}");
                    }
                    Operand::Function(callee) => {
                        ensure!(callee < id, place, "a function can call only those before it");
                    }
                    Operand::Combiner(op) => {
                        let name = op.mnemonic();
                        let suits = op.is_combiner() || (instr.op == Op::Reduce && op.can_reduce());
                        ensure!(suits, place, "`{name}` is not a combiner");
                    }
                }
            }
            for (index, &result) in instr.results.iter().enumerate() {
                types.check(result, Location::Result(site, index))?;
            }
        }
    }
    Ok(())
}

#[inline]
pub(super) fn check_constant(Scalar { ty, bits }: Scalar, place: Location) -> Checked {
    let most = match ty {
        Type::Bool => 1,
        _ if ty.is_wide() => u64::MAX,
        _ => u32::MAX.into(),
    };
    ensure!(bits <= most, place, "{bits:#x} has too many bits for `{ty}`");
    Ok(())
}

/// The type that each register was first seen with.
struct RegisterTypes(Vec<Option<Type>>);

impl RegisterTypes {
    fn check(&mut self, Reg { index, ty }: Reg, place: Location) -> Checked {
        let Some(known) = self.0.get_mut(index as usize) else {
            return Err(Violation::new(place, format!("there is no register {index}")));
        };
        let known = *known.get_or_insert(ty);
        ensure!(known == ty, place, "a register has one type, but this is `{known}` and `{ty}`");
        Ok(())
    }
}
