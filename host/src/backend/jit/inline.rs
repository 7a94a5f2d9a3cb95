//! Inlines functions of the kernel library, `kernel.ptx`, by copying their text, since `ptxas` does
//! not inline them. The JIT so uses the very code that defines each operation for the other tiers.

use super::text::{PtxValue, label, ptx};
use crate::device::ptx_library;

/// Appends the body of the function `name`. `unique` must differ from one use to the next.
pub fn inline(
    text: &mut String,
    architecture: u32,
    name: &str,
    arguments: &[PtxValue],
    result: PtxValue,
    unique: u32,
) {
    let (_, body) = ptx_library::item(name).split_once("\n{").expect("a function has a body");
    let mut lines: Vec<LibraryLine> = ptx_library::lines_for(architecture, body)
        .map(|line| LibraryLine::of(line, name))
        .collect();
    // Drop the closing brace, and a `ret` just before it.
    lines.pop();
    lines.pop_if(|line| matches!(line, LibraryLine::Return));

    if let Some(instruction) = as_one_instruction(&lines, arguments, result) {
        return ptx!(text, "{instruction}");
    }
    *text += "    {\n";
    for line in &lines {
        match *line {
            LibraryLine::Load { to, argument, is_signed } => {
                let from = arguments[argument];
                ptx!(text, "{} {to}, {from}", copy(is_wide(to), from.ty().is_wide(), is_signed));
            }
            LibraryLine::Store(from) => {
                let to_wide = result.ty().is_wide();
                ptx!(text, "{} {result}, {from}", copy(to_wide, to_wide || is_wide(from), false));
            }
            LibraryLine::Return => ptx!(text, "bra DONE{unique}"),
            LibraryLine::Other(line) => {
                *text += &format!("    {}\n", line.replace("$L__BB", &format!("$L{unique}_")))
            }
        }
    }
    if lines.iter().any(|line| matches!(line, LibraryLine::Return)) {
        label!(text, "DONE{unique}");
    }
    *text += "    }\n";
}

/// The `mov` or `cvt` that replaces a parameter's load or store, which may change its width.
fn copy(to_wide: bool, from_wide: bool, is_signed: bool) -> &'static str {
    match (to_wide, from_wide) {
        (false, false) => "mov.b32",
        (true, true) => "mov.b64",
        (false, true) => "cvt.u32.u64",
        (true, false) if is_signed => "cvt.s64.s32",
        (true, false) => "cvt.u64.u32",
    }
}

#[derive(Clone, Copy)]
enum LibraryLine<'a> {
    /// Reads an argument.
    Load {
        to: &'a str,
        argument: usize,
        is_signed: bool,
    },
    /// Sets the result.
    Store(&'a str),
    Return,
    Other(&'a str),
}

impl<'a> LibraryLine<'a> {
    fn of(line: &'a str, function: &str) -> Self {
        let words: Vec<&str> =
            line.split([' ', '\t', ',', '[', ']', ';']).filter(|word| !word.is_empty()).collect();
        match words[..] {
            [load, to, from] if let Some(argument) = from.strip_prefix(function) => {
                let argument =
                    argument.strip_prefix("_param_").and_then(|number| number.parse().ok());
                Self::Load {
                    to,
                    argument: argument.expect("a whole parameter"),
                    is_signed: load.ends_with("s32"),
                }
            }
            [_, "func_retval0", value] => Self::Store(value),
            ["ret"] => Self::Return,
            _ => Self::Other(line),
        }
    }
}

/// Most operations are a single instruction, which needs no braces and no registers of its own.
fn as_one_instruction(
    lines: &[LibraryLine],
    arguments: &[PtxValue],
    result: PtxValue,
) -> Option<String> {
    let mut names = Vec::new();
    let mut instructions = Vec::new();
    for line in lines {
        match *line {
            LibraryLine::Load { to, argument, .. }
                if is_wide(to) == arguments[argument].ty().is_wide() =>
            {
                names.push((to, arguments[argument]));
            }
            LibraryLine::Store(value) if is_wide(value) == result.ty().is_wide() => {
                names.push((value, result))
            }
            LibraryLine::Other(line) if line.starts_with(".reg") => {}
            LibraryLine::Other(line) => instructions.push(line),
            _ => return None,
        }
    }
    let [instruction] = instructions[..] else { return None };
    let (opcode, operands) = instruction.strip_suffix(';')?.split_once([' ', '\t'])?;
    let rename = |operand: &str| match names.iter().find(|(name, _)| *name == operand) {
        Some((_, operand)) => Some(operand.to_string()),
        None => (!operand.contains('%')).then(|| operand.to_owned()),
    };
    let operands: Option<Vec<String>> = operands.split(',').map(str::trim).map(rename).collect();
    Some(format!("{opcode} {}", operands?.join(", ")))
}

fn is_wide(library_register: &str) -> bool {
    library_register.starts_with("%rd")
}
