//! The short way to a new formula's first result.
//!
//! Most of what a formula compiles to depends only on its operands: the prologue, the stage, the
//! loads and the store. A shell is all that, kept, around an `extern fn` whose body is the formula.

use std::fmt::Write as _;

use gpuvm_asm::script::bodies::Mode;
use gpuvm_asm::script::formula::{Input, RESULT, float_type};
use smallvec::SmallVec;

use super::{NAME, Operand, are_described};
use crate::{Bodies, DType, Script};

/// A script for any formula that is float arithmetic on certain operands.
pub struct Shell {
    inputs: Vec<Input>,
    /// It declares the operands, in order, then the `extern fn`, and then the result.
    pub script: Script,
}

impl Shell {
    /// The names that a formula reads, sorted, should it prove to be a [`body`](Self::body). `None`
    /// if one look shows that it will not.
    pub fn names(formula: &str) -> Option<SmallVec<[&str; 8]>> {
        let (mut names, mut start) = (SmallVec::<[&str; 8]>::new(), 0);
        for (end, byte) in formula.bytes().chain(*b" ").enumerate() {
            match byte {
                b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'.' => continue,
                b' ' | b'+' | b'-' | b'*' | b'/' | b'^' | b'(' | b')' | b',' => {}
                _ => return None,
            }
            let word = &formula[std::mem::replace(&mut start, end + 1)..end];
            if word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
                && !formula[end..].trim_ascii_start().starts_with('(')
                && let Err(place) = names.binary_search(&word)
            {
                names.insert(place, word);
            }
        }
        Some(names)
    }

    /// Whether the operands are floats, some are arrays, and those have one shape.
    pub fn suits(operands: &[Operand]) -> bool {
        let mut shapes = operands.iter().map(|it| it.shape).filter(|shape| !shape.is_empty());
        operands.iter().all(|it| matches!(it.dtype, DType::F32 | DType::F64))
            && shapes.next().is_some_and(|first| shapes.all(|shape| shape == first))
    }

    /// The shell for operands that [suit](Self::suits) one, unless they are past some limit.
    pub fn new(operands: &[Operand]) -> Option<Self> {
        let inputs: Vec<Input> = operands.iter().map(Operand::describe).collect();
        let float = float_type(&inputs);
        let rank = operands.iter().map(|operand| operand.shape.len()).max()?;
        let each_axis =
            |word: fn(usize) -> String| (0..rank).map(word).collect::<Vec<_>>().join(",");
        let (sizes, item) = (each_axis(|k| format!("n{k}")), each_axis(|k| format!("i{k}")));
        let ranges = each_axis(|k| format!("i{k} in 0..n{k}"));

        let (mut source, mut params, mut arguments) = (String::new(), Vec::new(), Vec::new());
        for (k, Operand { name, dtype, shape }) in operands.iter().enumerate() {
            params.push(format!("`{name}`: {float}"));
            if shape.is_empty() {
                writeln!(source, "param x{k}: {dtype}").ok()?;
                arguments.push(format!("{float}(x{k})"));
            } else {
                writeln!(source, "in x{k}: {dtype}[{sizes}]").ok()?;
                arguments.push(format!("{float}(x{k}[{item}])"));
            }
        }
        let (params, arguments) = (params.join(","), arguments.join(","));
        source += &format!(
            "extern fn {NAME}({params}) -> {float}
            out {RESULT}: {float}[{sizes}]
            parallel {ranges} {{ {RESULT}[{item}] = {NAME}({arguments}) }}"
        );
        let script = Script::compile(NAME, &source).ok()?;
        Some(Self { inputs, script })
    }

    /// Whether it is the shell for `operands`, which suit one.
    pub fn fits(&self, operands: &[Operand]) -> bool {
        are_described(&self.inputs, operands)
    }

    /// The formula as the body. Only a plain one will do: any other may have another type, or
    /// integers, which are narrower in a body than in a formula.
    pub fn body(&self, formula: &str) -> Option<Bodies> {
        Bodies::compile(&self.script, NAME, &[formula], &[], Mode::Arithmetic).ok()
    }
}
