//! Putting the program together, once the top-level code is compiled.

use gpuvm_kernel::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::compiler::Compiler;
use super::function::Instance;
use super::{Compiled, Result, totals};
use crate::Diagnostic;
use crate::program::{ArrayId, Function, FunctionId, Operand};
use crate::verify::limits::{MAX_CALL_DEPTH, MAX_NESTING};

/// Makes names distinct, as `f`, `f#2` and so on.
#[derive(Default)]
pub struct Names {
    taken: FxHashSet<String>,
    copies: FxHashMap<String, u32>,
}

impl Names {
    pub fn besides<'a>(taken: impl IntoIterator<Item = &'a str>) -> Self {
        Self { taken: taken.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    pub fn claim(&mut self, name: &mut String) {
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
        let code = std::mem::take(&mut self.code);
        let main = Instance { name: "main".into(), order: usize::MAX, code, ..Instance::default() };
        self.functions.add(main);
        let instances = self.functions.instances.iter_mut();
        let origins: Vec<_> = instances.map(|it| std::mem::take(&mut it.origins)).collect();
        let mut origins: Vec<_> = self.order_functions().into_iter().zip(origins).collect();
        origins.sort_by_key(|&(id, _)| id);
        totals::thread(&mut self.program, origins.into_iter().map(|(_, origins)| origins));
        self.name_functions();
        self.check_depth();
    }

    /// The outermost arrays choose first, so that their names follow from the declarations alone.
    fn name_arrays(&mut self) {
        let mut names = Names::besides(self.storage.interface.keys().map(String::as_str));
        let outermost = &self.storage.outermost;
        let all = (0..self.program.arrays.len() as u32).map(ArrayId);
        let inner = all.filter(|id| outermost.binary_search(id).is_err());
        for id in outermost.iter().copied().chain(inner) {
            let array = &mut self.program.arrays[id.0 as usize];
            if !array.role.is_interface() {
                names.claim(&mut array.name);
            }
        }
    }

    fn name_functions(&mut self) {
        let Some((main, others @ [_, ..])) = self.program.functions.split_last_mut() else {
            return;
        };
        let mut names = Names::besides([main.name.as_str()]);
        others.iter_mut().for_each(|function| names.claim(&mut function.name));
        let mut names = Names::default();
        self.program.externs.iter_mut().for_each(|external| names.claim(&mut external.name));
    }

    /// Puts each function after those that it calls, and gives the place of each instance.
    pub fn order_functions(&mut self) -> Vec<FunctionId> {
        let mut instances: Vec<_> = self.functions.instances.drain(..).enumerate().collect();
        instances.sort_by_key(|(_, instance)| instance.order);
        let mut ids = vec![FunctionId(0); instances.len()];
        for (id, (position, instance)) in (0..).zip(instances) {
            let Instance { name, params, results, code, .. } = instance;
            ids[position] = FunctionId(id);
            let (register_count, mut code) = (code.register_count(), code.finish());
            for call in code.iter_mut().filter(|instr| instr.op == Op::Call) {
                if let Operand::Function(callee) = &mut call.operands[0] {
                    *callee = ids[callee.0 as usize];
                }
            }
            self.program.functions.push(Function { name, params, results, register_count, code });
        }
        ids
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
