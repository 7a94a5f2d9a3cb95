//! Rewrites a function's code, an instruction or a stage at a time.

use gpuvm_kernel::{Op, Type};

use crate::program::{ArrayId, Function, Instr, Operand, Reg};

/// Appends to a function's code, on behalf of the instruction that is being replaced.
pub struct Builder<'f> {
    pub function: &'f mut Function,
    pub line: u32,
}

impl Builder<'_> {
    /// Passes each instruction to `replace`, which emits what takes its place.
    pub fn rewrite(function: &mut Function, mut replace: impl FnMut(&mut Builder, Instr)) {
        let code = std::mem::take(&mut function.code);
        function.code.reserve(code.len());
        let mut builder = Builder { function, line: 0 };
        for instr in code {
            builder.line = instr.line;
            replace(&mut builder, instr);
        }
    }

    /// As [`rewrite`](Self::rewrite), for each stage from its `parallel` to its `end`.
    pub fn rewrite_stages(
        function: &mut Function,
        mut replace: impl FnMut(&mut Builder, Vec<Instr>),
    ) {
        let (mut stage, mut depth) = (Vec::new(), 0);
        Builder::rewrite(function, |code, instr| {
            if stage.is_empty() && instr.op != Op::Parallel {
                return code.keep(instr);
            }
            depth += usize::from(instr.opens_block());
            depth -= usize::from(instr.op == Op::End);
            stage.push(instr);
            if depth == 0 {
                replace(code, std::mem::take(&mut stage));
            }
        });
    }

    pub fn keep(&mut self, instr: Instr) {
        self.function.code.push(instr);
    }

    pub fn emit(
        &mut self,
        op: Op,
        results: impl IntoIterator<Item = Reg>,
        operands: impl IntoIterator<Item = Operand>,
    ) {
        self.keep(Instr::new(op, results, operands, self.line));
    }

    /// Emits an instruction whose result is a new register.
    pub fn value(
        &mut self,
        op: Op,
        ty: Type,
        operands: impl IntoIterator<Item = Operand>,
    ) -> Operand {
        let result = self.function.new_register(ty);
        self.emit(op, [result], operands);
        result.into()
    }

    /// The number of positions along the first `axes` of an array, as an `i64`.
    pub fn positions(&mut self, array: ArrayId, axes: usize) -> Operand {
        (0..axes as i32).fold(Operand::constant(1i64), |outer, axis| {
            let size = self.value(Op::Dim, Type::I32, [array.into(), Operand::constant(axis)]);
            let size = self.convert(size, Type::I64);
            self.value(Op::Mul, Type::I64, [outer, size])
        })
    }

    /// `ty` is an integer type.
    pub fn convert(&mut self, integer: Operand, ty: Type) -> Operand {
        if integer.ty() == Some(ty) { integer } else { self.value(conversion(ty), ty, [integer]) }
    }
}

/// The operation that converts a value to a type of number.
pub fn conversion(ty: Type) -> Op {
    match ty {
        Type::I32 => Op::ToI32,
        Type::U32 => Op::ToU32,
        Type::I64 => Op::ToI64,
        Type::U64 => Op::ToU64,
        Type::F32 => Op::ToF32,
        Type::F64 => Op::ToF64,
        Type::Bool => unreachable!("a `bool` comes from a comparison"),
    }
}

/// Turns each `continue` that ends the item into `leave`, and says whether there was one.
pub fn continue_to_leave(stage: &mut [Instr]) -> bool {
    let mut found = false;
    // For each open block, whether it is a loop or lies in one.
    let mut in_loop = Vec::new();
    for instr in stage {
        let is_in_loop = in_loop.last() == Some(&true);
        match instr.op {
            Op::End => drop(in_loop.pop()),
            Op::Continue if !is_in_loop => (instr.op, found) = (Op::Leave, true),
            op if instr.opens_block() => {
                in_loop.push(is_in_loop || matches!(op, Op::Loop | Op::For));
            }
            _ => {}
        }
    }
    found
}
