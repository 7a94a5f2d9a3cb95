//! Numbers a valid program's registers and texts in the one way that [`Verified`] promises.
//!
//! [`Verified`]: super::Verified

use gpuvm_kernel::Op;
use rustc_hash::FxHashMap;

use crate::Program;
use crate::program::{Function, Operand, Reg, TextId};

pub(super) fn renumber(program: &mut Program) {
    program.functions.iter_mut().for_each(renumber_registers);
    if !program.texts.is_empty() {
        renumber_texts(program);
    }
}

fn renumber_registers(function: &mut Function) {
    let numbers = vec![None; function.register_count as usize];
    let mut registers =
        Renumbering { in_scope: Vec::with_capacity(numbers.len()), numbers, count: 0 };
    let mut scope_starts = Vec::new();
    function.params.iter_mut().for_each(|param| registers.rename(param));
    for instr in &mut function.code {
        for operand in &mut instr.operands {
            if let Operand::Reg(reg) = operand {
                registers.rename(reg);
            }
        }
        if matches!(instr.op, Op::Else | Op::End) {
            registers.end_scope(scope_starts.pop().expect("blocks nest"));
        }
        if instr.op == Op::Else || instr.opens_block() {
            scope_starts.push(registers.in_scope.len());
        }
        instr.results.iter_mut().for_each(|result| registers.rename(result));
    }
    function.register_count = registers.count;
}

struct Renumbering {
    /// For each old index that is in scope, the new one.
    numbers: Vec<Option<u32>>,
    in_scope: Vec<usize>,
    count: u32,
}

impl Renumbering {
    fn rename(&mut self, reg: &mut Reg) {
        let old = reg.index as usize;
        reg.index = *self.numbers[old].get_or_insert_with(|| {
            self.in_scope.push(old);
            self.count += 1;
            self.count - 1
        });
    }

    fn end_scope(&mut self, start: usize) {
        self.in_scope.drain(start..).for_each(|old| self.numbers[old] = None);
    }
}

fn renumber_texts(program: &mut Program) {
    let old = std::mem::take(&mut program.texts);
    // Looking up by id first means that a long text is hashed once, however often it is used.
    let mut by_id = vec![None; old.len()];
    let mut by_content = FxHashMap::default();
    let code = program.functions.iter_mut().flat_map(|function| &mut function.code);
    for operand in code.flat_map(|instr| &mut instr.operands) {
        let Operand::Text(TextId(id)) = operand else { continue };
        let text = &old[*id as usize];
        *id = *by_id[*id as usize].get_or_insert_with(|| {
            *by_content.entry(text).or_insert_with(|| {
                program.texts.push(text.clone());
                program.texts.len() as u32 - 1
            })
        });
    }
}
