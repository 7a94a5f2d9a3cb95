//! Makes the functions of `accumulator.gs` work on one accumulator's arrays.

use std::sync::OnceLock;

use gpuvm_kernel::{Op, Type};

use crate::Program;
use crate::cache::get_or_compute;
use crate::optimise::optimise;
use crate::plan::Accumulator;
use crate::program::builder::Builder;
use crate::program::{Function, FunctionId, Instr, Operand};
use crate::script::compile;

/// The functions of the template that lowering uses.
#[derive(Clone, Copy)]
pub enum Entry {
    /// Takes the number of targets, and gives the accumulator's arrays their shapes.
    Shape,
    /// Takes a target's position and a value, and adds the value to the accumulator.
    Add,
    /// Holds the stage that moves the accumulator's totals to the targets.
    Finish,
}

const NAMES: [&str; 3] = ["shape", "add", "finish"];

/// The optimised template for targets of type `ty`. It exports each [`Entry`].
fn template(ty: Type) -> &'static Program {
    static COMPILED: [OnceLock<Program>; 2] = [const { OnceLock::new() }; _];
    get_or_compute(&COMPILED[usize::from(ty.is_wide())], || {
        let text = include_str!("accumulator.gs").replace("number", &ty.to_string());
        let mut program = compile("accumulator.gs", &text).expect("the template is valid").program;
        let find = |name| program.functions.iter().position(|function| function.name == name);
        program.exports = NAMES.map(|it| FunctionId(find(it).expect("it is there") as u32)).into();
        optimise(&mut program);
        program
    })
}

/// A function that calls no other, with all its code on one `line`.
pub fn instantiate(entry: Entry, accumulator: Accumulator, ty: Type, line: u32) -> Function {
    let template = template(ty);
    let mut function = template[template.exports[entry as usize]].clone();
    let iterations = if let Entry::Finish = entry { 4 } else { 1 };
    Builder::rewrite(&mut function, |code, instr| {
        code.line = line;
        match (instr.op, &instr.operands[..]) {
            (Op::Invoke, [Operand::Extern(id), _, arguments @ ..]) => {
                let (op, operands) = instruction(&template[*id].name, accumulator, arguments);
                code.emit(op, instr.results, operands);
            }
            (Op::Loop, _) => code.emit(Op::Loop, [], [Operand::constant(iterations)]),
            // Fuel is charged by `while`, and how often these loops repeat depends on the order.
            (Op::While, &[condition]) => {
                if condition != Operand::constant(true) {
                    let is_done = code.value(Op::Not, Type::Bool, [condition]);
                    code.emit(Op::If, [], [is_done]);
                    code.emit(Op::Break, [], []);
                    code.emit(Op::End, [], []);
                }
            }
            (Op::Call | Op::For | Op::Assert, _) => unreachable!("the template has none"),
            _ => code.keep(Instr { line, ..instr }),
        }
    });
    function
}

/// What a call of the `extern fn` of this name stands for.
fn instruction(name: &str, accumulator: Accumulator, arguments: &[Operand]) -> (Op, Vec<Operand>) {
    let Accumulator { target, words, marks } = accumulator;
    let (verb, noun) = name.split_once('_').unwrap_or(("", name));
    let array = Operand::Array(match noun {
        "target" => target,
        "mark" | "marks" => marks,
        _ => words,
    });
    let zero = Operand::constant(0);
    match (verb, arguments) {
        ("add", &[at, value]) => (Op::Update, vec![Operand::Combiner(Op::Add), array, at, value]),
        ("or", &[at, value]) => (Op::Update, vec![Operand::Combiner(Op::Or), array, at, value]),
        ("read", &[at]) => (Op::Read, vec![array, at, zero]),
        ("write", &[at, value]) => (Op::Write, vec![array, at, zero, value]),
        ("shape", sizes) => (Op::Shape, [&[array], sizes].concat()),
        _ => (Op::Dim, vec![array, Operand::constant(i32::from(noun == "rows"))]),
    }
}
