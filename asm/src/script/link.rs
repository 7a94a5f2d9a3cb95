//! Putting the program together, once the top-level code is compiled.

use gpuvm_kernel::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::compiler::Compiler;
use super::function::Instance;
use super::{Compiled, Result};
use crate::Diagnostic;
use crate::program::{Function, FunctionId, Operand};
use crate::verify::limits::{MAX_CALL_DEPTH, MAX_NESTING};

/// Makes names distinct, as `f`, `f#2` and so on.
#[derive(Default)]
struct Names {
    taken: FxHashSet<String>,
    copies: FxHashMap<String, u32>,
}

impl Names {
    fn claim(&mut self, name: &mut String) {
        let base = name.clone();
        while !self.taken.insert(name.clone()) {
            let copies = self.copies.entry(base.clone()).or_insert(1);
            *copies += 1;
            *name = format!("{base}#{copies}");
        }
    }
}

impl Compiler<'_> {
    pub fn link(mut self) -> Result<Compiled, Vec<Diagnostic>> {
        let steps = [Self::compile_instances, Self::check_sharing, Self::assemble_program];
        for step in steps {
            if self.errors.list.is_empty() {
                step(&mut self);
            }
        }
        if self.errors.list.is_empty() {
            Ok(Compiled { program: self.program, warnings: self.warnings.sorted() })
        } else {
            Err(self.errors.sorted())
        }
    }

    fn assemble_program(&mut self) {
        self.expand_clears();
        self.name_arrays();
        self.order_functions();
        self.check_depth();
    }

    fn name_arrays(&mut self) {
        let taken = std::mem::take(&mut self.storage.interface).into_keys().collect();
        let mut names = Names { taken, ..Names::default() };
        for array in &mut self.program.arrays {
            if !array.role.is_argument() && !array.role.is_result() {
                names.claim(&mut array.name);
            }
        }
    }

    /// Puts each function after those that it calls.
    fn order_functions(&mut self) {
        let code = std::mem::take(&mut self.code);
        self.functions.add(Instance {
            name: "main".into(),
            order: usize::MAX,
            code,
            ..Instance::default()
        });
        let mut instances: Vec<_> = self.functions.instances.drain(..).enumerate().collect();
        instances.sort_by_key(|(_, instance)| instance.order);
        let mut ids = vec![FunctionId(0); instances.len()];
        let mut names = Names { taken: ["main".into()].into_iter().collect(), ..Names::default() };
        for (id, (position, instance)) in (0..).zip(instances) {
            let Instance { mut name, order, params, results, code, .. } = instance;
            ids[position] = FunctionId(id);
            if order != usize::MAX {
                names.claim(&mut name);
            }
            let (register_count, mut code) = (code.register_count(), code.finish());
            for call in code.iter_mut().filter(|instr| instr.op == Op::Call) {
                if let Operand::Function(callee) = &mut call.operands[0] {
                    *callee = ids[callee.0 as usize];
                }
            }
            self.program.functions.push(Function { name, params, results, register_count, code });
        }
    }

    /// Finds the first line that is inside more calls, or blocks and calls, than bytecode allows.
    fn check_depth(&mut self) {
        let mut depths = Vec::<(usize, usize)>::new();
        for function in &self.program.functions {
            let (mut open, mut calls, mut levels) = (0, 0, 0);
            for instr in &function.code {
                open = open + usize::from(instr.opens_block()) - usize::from(instr.op == Op::End);
                levels = levels.max(open);
                if let (Op::Call, Some(callee)) = (instr.op, instr.function()) {
                    let inner = depths[callee.0 as usize];
                    (calls, levels) = (calls.max(inner.0 + 1), levels.max(open + inner.1 + 1));
                }
                let message = match (calls > MAX_CALL_DEPTH, levels > MAX_NESTING) {
                    (false, false) => continue,
                    (true, _) => format!("calls nest more than {MAX_CALL_DEPTH} deep from here"),
                    _ => format!("blocks and calls nest more than {MAX_NESTING} deep from here"),
                };
                let mut lines = self.source.split_inclusive('\n');
                let start = lines.by_ref().take(instr.line as usize - 1).map(str::len).sum();
                let end = start + lines.next().map_or(0, |line| line.trim_end().len());
                self.errors.add(Diagnostic::error(start..end, message));
                return;
            }
            depths.push((calls, levels));
        }
    }
}
