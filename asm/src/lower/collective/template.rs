//! Copies a script into the program that is being lowered.
//!
//! A template's function `main` is what is called. Its inputs stand for arrays of the program, its
//! scratch arrays are added to those, and a call of an `extern fn` is replaced by a [`Hook`].

use gpuvm_kernel::{Op, Type};
use rustc_hash::FxHashMap;

use super::Expander;
use crate::program::builder::Builder;
use crate::program::format::escape;
use crate::program::{Array, ArrayId, Function, FunctionId, Instr, Operand, Reg, Role, TextId};
use crate::{Program, script};

/// Writes what replaces a call of an `extern fn`, given its arguments. It can find the program's
/// array for any of the template's names.
pub type Hook<'a> = dyn Fn(&mut Builder, &[Operand], &dyn Fn(&str) -> ArrayId) + 'a;

/// A template, and the program's arrays that it works on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Template {
    pub text: String,
    /// For each of its inputs. Other names here only stand for their arrays in messages.
    pub arrays: Vec<(&'static str, ArrayId)>,
}

/// A compiled template, with the program's id for each of its arrays. All its copies share those.
pub struct Instance {
    program: Program,
    arrays: Vec<ArrayId>,
}

impl Template {
    /// `text`, with each word in `words` replaced, in order.
    pub fn new(text: &str, words: &[(&str, &str)], arrays: &[(&'static str, ArrayId)]) -> Self {
        let text = words.iter().fold(text.to_owned(), |text, (word, by)| text.replace(word, by));
        Self { text, arrays: arrays.into() }
    }
}

impl Expander<'_> {
    /// Adds the template's functions, with all their code on `line`. Gives its `main`.
    pub fn copy(&mut self, template: &Template, line: u32, hook: &Hook) -> FunctionId {
        let instance = self.instances.remove(template);
        let instance = instance.unwrap_or_else(|| self.instantiate(template, line));
        let source = &instance.program;
        let named = |name: &str| {
            let position = source.arrays.iter().position(|array| array.name == name);
            instance.arrays[position.expect("the template has it")]
        };
        let mut ids = Vec::new();
        for function in &source.functions[..source.functions.len() - 1] {
            let mut function = function.clone();
            Builder::rewrite(&mut function, |code, mut instr| {
                code.line = line;
                self.adopt(template, &instance, &mut instr, line);
                match instr.op {
                    Op::Invoke => hook(code, &instr.operands[2..], &named),
                    _ => code.keep(instr),
                }
            });
            if self.has_fuel {
                make_loops_free(&mut function);
            }
            ids.push(self.add_function(function, &ids));
        }
        self.instances.insert(template.clone(), instance);
        *ids.last().expect("`main` is declared last")
    }

    /// Adds the template's own arrays, and the code that gives them their sizes.
    fn instantiate(&mut self, template: &Template, line: u32) -> Instance {
        let compiled = script::compile("template.gs", &template.text);
        let program = compiled.expect("the template is valid").program;
        let owner = self.name_of(template.arrays[0].1).to_owned();
        let array = |array: &Array| match template.arrays.iter().find(|it| it.0 == array.name) {
            Some(&(_, id)) => id,
            // Only its `invoke`s name a table, and they are replaced.
            None if array.role == Role::Table => ArrayId(u32::MAX),
            None => {
                self.add_array(Array { name: format!("{owner}.{}", array.name), ..array.clone() })
            }
        };
        let instance = Instance { arrays: program.arrays.iter().map(array).collect(), program };

        let top_level = instance.program.functions.last().expect("a script has top-level code");
        let mut registers = FxHashMap::<Reg, Reg>::default();
        for instr in top_level.prologue() {
            if instr.op == Op::Shape
                && instr.array().is_some_and(|id| instance.program[id].role != Role::Scratch)
            {
                continue;
            }
            let mut instr = instr.clone();
            self.adopt(template, &instance, &mut instr, line);
            instr.rename(|old| {
                *registers.entry(old).or_insert_with(|| self.prologue.new_register(old.ty))
            });
            self.prologue.code.push(instr);
        }
        instance
    }

    /// Makes an instruction of the template name the program's arrays and texts.
    fn adopt(&mut self, template: &Template, instance: &Instance, instr: &mut Instr, line: u32) {
        instr.line = line;
        for operand in &mut instr.operands {
            match operand {
                Operand::Array(id) => *id = instance.arrays[id.0 as usize],
                Operand::Text(id) => {
                    // Every other piece is a name, which stood between backticks.
                    let rename = |(at, piece): (usize, &str)| {
                        let found = template.arrays.iter().find(|it| at % 2 == 1 && it.0 == piece);
                        found.map_or(piece.into(), |it| escape(self.name_of(it.1)))
                    };
                    let pieces = instance.program[*id].split('`').enumerate().map(rename);
                    *id = self.add_text(Vec::from_iter(pieces).join("`"));
                }
                _ => {}
            }
        }
    }

    pub fn add_text(&mut self, text: String) -> TextId {
        self.program.texts.push(text);
        TextId(self.program.texts.len() as u32 - 1)
    }
}

/// Lends each loop a unit of fuel, and refunds each iteration. A template's work is bounded by the
/// size of its arrays, and a script's fuel must not depend on how that work is done.
fn make_loops_free(function: &mut Function) {
    let mut are_loops = Vec::new();
    Builder::rewrite(function, |code, instr| {
        let (op, refuel) = (instr.op, |code: &mut Builder, units: i32| {
            code.value(Op::Refuel, Type::I32, [Operand::constant(units)]);
        });
        if instr.opens_block() {
            are_loops.push(matches!(op, Op::For | Op::Loop));
        }
        if matches!(op, Op::For | Op::Loop) {
            refuel(code, 1);
        }
        code.keep(instr);
        match op {
            Op::For | Op::While => refuel(code, 1),
            Op::End if are_loops.pop() == Some(true) => refuel(code, -1),
            _ => {}
        }
    });
}
