//! Copies a function of `machine.gs` into the code that is being compiled.

use gpuvm_kernel::{Op, Type};
use rustc_hash::FxHashMap;

use super::primitives::PrimitiveSet;
use crate::Program;
use crate::program::format::escape;
use crate::program::{ArrayId, Function, Instr, Operand, Reg};
use crate::script::code::Class;
use crate::script::compiler::Compiler;
use crate::script::value::Operands;
use crate::script::{Result, compile};

/// `machine.gs`, compiled for one set of primitives and one type.
pub struct Template(Program);

/// Writes the code of the `extern fn` of this name, and gives its result.
pub type Hook<'a, 's> = dyn Fn(&mut Compiler<'s>, &str, &[Operand]) -> Result<Option<Operand>> + 'a;

impl Template {
    pub fn new(set: &PrimitiveSet, ty: Type) -> Self {
        let float = if ty.is_float() { ty } else { Type::F32 };
        let text = include_str!("machine.gs")
            .replace("number", &ty.to_string())
            .replace("float", &float.to_string())
            .replace("# dispatch", &dispatch(&handlers(set, ty)));
        Self(compile("machine.gs", &text).expect("the template is valid").program)
    }
}

/// The code for each operation, with the least of the numbers that select it.
fn handlers(set: &PrimitiveSet, ty: Type) -> Vec<(usize, String)> {
    let mut handlers = Vec::new();
    for (token, primitive) in set.primitives.iter().enumerate() {
        let is_ordered = primitive.arity == 2 && !primitive.commutes();
        let orders = ["value, operand", "operand, value"];
        for (order, operands) in orders.iter().enumerate().take(1 + usize::from(is_ordered)) {
            // Each handler ends in a jump, which keeps the optimiser from making selects of them.
            let mut code = format!("value = primitive({token}, {operands}, third); continue");
            if primitive.is(Op::Pow) && ty.is_float() {
                let power = format!("value = constant_power({operands}); continue");
                code = format!("if instruction & SECOND_FOLDS != 0 {{ {power} }}\n{code}");
            }
            handlers.push((2 + 2 * token + order, code));
        }
    }
    handlers
}

/// A binary search for the handler.
fn dispatch(handlers: &[(usize, String)]) -> String {
    match handlers.split_at(handlers.len() / 2) {
        ([], [(_, only)]) => only.clone(),
        (low, high) => {
            format!("if operation < {} {{\n{}\n}}\n{}", high[0].0, dispatch(low), dispatch(high))
        }
    }
}

/// One copy of a template's function.
pub struct Expansion<'a, 's> {
    template: &'a Program,
    hook: &'a Hook<'a, 's>,
    /// The script's name for the array of trees.
    name: String,
    line: u32,
    /// The script's array for each of the template's own.
    arrays: FxHashMap<ArrayId, ArrayId>,
}

impl<'a, 's> Expansion<'a, 's> {
    pub fn new(template: &'a Template, hook: &'a Hook<'a, 's>, name: &str, line: u32) -> Self {
        let name = format!("`{}`", escape(name));
        Self { template: &template.0, hook, name, line, arrays: FxHashMap::default() }
    }

    /// Copies the function `name`, and gives its results.
    pub fn expand(mut self, compiler: &mut Compiler<'s>, name: &str) -> Result<Operands> {
        let function = self.template.functions.iter().find(|function| function.name == name);
        self.inline(compiler, function.expect("the template has it"), &[])
    }

    /// A template's function returns only at its end.
    fn inline(
        &mut self,
        compiler: &mut Compiler<'s>,
        function: &'a Function,
        arguments: &[Operand],
    ) -> Result<Operands> {
        let mut registers: FxHashMap<Reg, Operand> =
            function.params.iter().copied().zip(arguments.iter().copied()).collect();
        for Instr { op, results, operands, .. } in &function.code {
            let operands: Operands = (operands.iter())
                .map(|&it| it.reg().map_or_else(|| self.adopt(compiler, it), |it| registers[&it]))
                .collect();
            let mut rename = |register: &Reg| {
                let new = || compiler.code.register(register.ty, Class::Fixed).into();
                registers.entry(*register).or_insert_with(new).reg().expect("no param is written")
            };
            let results: Vec<Reg> = results.iter().map(&mut rename).collect();
            compiler.code.line = self.line;
            let values = match (op, &operands[..]) {
                (Op::Return, _) => return Ok(operands),
                (Op::Call, [Operand::Function(id), arguments @ ..]) => {
                    self.inline(compiler, &self.template[*id], arguments)?
                }
                (Op::Invoke, [Operand::Extern(id), _, arguments @ ..]) => {
                    (self.hook)(compiler, &self.template[*id].name, arguments)?
                        .into_iter()
                        .collect()
                }
                _ => {
                    compiler.code.push(*op, results, operands);
                    continue;
                }
            };
            results.into_iter().zip(values).for_each(|(to, value)| compiler.code.set(to, value));
        }
        Ok(Operands::new())
    }

    /// The script's own copy of a text or an array.
    fn adopt(&mut self, compiler: &mut Compiler<'s>, operand: Operand) -> Operand {
        match operand {
            Operand::Text(id) => {
                compiler.text_id(&self.template[id].replace("`code`", &self.name)).into()
            }
            Operand::Array(id) => {
                let add = || compiler.add_array(self.template[id].clone());
                (*self.arrays.entry(id).or_insert_with(add)).into()
            }
            _ => operand,
        }
    }
}
