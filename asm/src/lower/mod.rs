//! From stored bytecode to the [`Plan`] that the tiers run.
//!
//! Stored bytecode says what to do, and stays valid for good. Lowering spells out how, for one
//! choice of [`Settings`], in instructions that the optimiser can then improve: an index check
//! that is its own instruction can be proved away, and a flat position can be shared.

mod access;
mod fast_math;
mod reduction;

use gpuvm_kernel::{Op, Type};

use crate::optimise::optimise;
use crate::plan::{self, Plan};
use crate::program::{Function, Instr, Operand, Reg};
use crate::{Program, Verified};

/// Everything about a run that changes its code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Settings {
    /// The loop bodies that each item may enter.
    pub fuel: Option<u64>,
    pub fast_math: bool,
    /// Whether an array whose size is not fixed may hold more than `i32::MAX` elements.
    pub huge_arrays: bool,
}

pub fn lower(program: &Verified, settings: Settings) -> Plan {
    let mut program = Program::clone(program);
    for function in &mut program.functions {
        reduction::lower(function, &program.arrays);
        access::lower(function, &program.arrays, settings.huge_arrays);
        if settings.fast_math {
            fast_math::lower(function);
        }
    }
    optimise(&mut program);
    plan::flatten(program, settings)
}

/// Appends to a function's code, on behalf of the instruction that is being replaced.
struct Builder<'f> {
    function: &'f mut Function,
    line: u32,
}

impl Builder<'_> {
    /// Passes each instruction to `replace`, which emits what takes its place.
    fn rewrite(function: &mut Function, mut replace: impl FnMut(&mut Builder, Instr)) {
        let code = std::mem::take(&mut function.code);
        function.code.reserve(code.len());
        let mut builder = Builder { function, line: 0 };
        for instr in code {
            builder.line = instr.line;
            replace(&mut builder, instr);
        }
    }

    fn keep(&mut self, instr: Instr) {
        self.function.code.push(instr);
    }

    fn emit(
        &mut self,
        op: Op,
        results: impl IntoIterator<Item = Reg>,
        operands: impl IntoIterator<Item = Operand>,
    ) {
        self.keep(Instr::new(op, results, operands, self.line));
    }

    /// Emits an instruction whose result is a new register.
    fn value(&mut self, op: Op, ty: Type, operands: impl IntoIterator<Item = Operand>) -> Operand {
        let result = self.function.new_register(ty);
        self.emit(op, [result], operands);
        result.into()
    }
}
