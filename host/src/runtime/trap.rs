//! Turns a tier's record of a failed check into a [`Trap`], with the same words for every tier.

use std::ops::Range;

use gpuvm_asm::plan::{Fault, Plan, TrapSite};
use gpuvm_asm::program::format::fill;
use gpuvm_asm::program::{SCRIPT_LINE, source};
use gpuvm_kernel::Scalar;
use gpuvm_kernel::launch::Failure;

use crate::{Error, Trap};

/// The integers that one of a stage's loop variables takes.
pub type Interval = Range<i128>;

impl From<Trap> for Error {
    fn from(trap: Trap) -> Self {
        Self::Trap(trap)
    }
}

/// `intervals` are those of the stage that failed. Top-level code has none.
pub fn of_failure(plan: &Plan, failure: Failure, intervals: &[Interval]) -> Trap {
    let (TrapSite { line, caller, body, ty, fault }, module, origin) = plan.site(failure.site);
    let (value, item) =
        (Scalar { ty, bits: failure.value }, loop_variables(failure.item, intervals));
    let message = match fault {
        Fault::Index { array, axis } => {
            let (name, size) = (&module.array(array).name, failure.size);
            format!("index {value} is outside axis {axis} of `{name}`, whose size is {size}")
        }
        Fault::Assertion(text) => fill(&module.texts[text.0 as usize], &[value]),
        Fault::Pair { text, is_reversed } => {
            let mut values = [value, Scalar::new(failure.size as i32)];
            values.rotate_left(is_reversed.into());
            fill(&module.texts[text.0 as usize], &values)
        }
        Fault::OutOfFuel => "out of fuel".into(),
    };
    let Some((id, first_body)) = origin else {
        let mut trap = Trap { item, ..at_line(plan, line, message) };
        caller.into_iter().for_each(|line| add_caller(&mut trap, &plan.source_name, line));
        return trap;
    };

    let table = plan.array(plan.externs[id.0 as usize].table);
    let (name, index) = (&table.name, first_body + body as usize);
    let body = if table.sizes.is_empty() { name.clone() } else { format!("{name}[{index}]") };
    let locate = |line: u32| match source::locate(&module.sources, line) {
        _ if line & SCRIPT_LINE != 0 => (&*plan.source_name, line & !SCRIPT_LINE),
        (library, line) => (library.unwrap_or(&body), line),
    };
    let (file, line_in_file) = locate(line);
    let mut trap =
        Trap { script: file.into(), line: line_in_file, item, iteration: Vec::new(), message };
    let own_line = source::own_line(&module.sources, line).or(caller);
    if let Some((file, line)) = own_line.filter(|&own| own != line).map(locate) {
        add_caller(&mut trap, file, line);
    }
    if own_line.is_none_or(|line| line & SCRIPT_LINE != 0) {
        trap.message += &format!(", called from {body}");
    }
    trap
}

/// A trap of no item, at a line of the script or of one of its libraries.
pub fn at_line(plan: &Plan, line: u32, message: String) -> Trap {
    let caller = source::find(&plan.sources, line).and_then(|source| source.caller);
    let (library, line) = source::locate(&plan.sources, line);
    let script = library.unwrap_or(&plan.source_name).into();
    let mut trap = Trap { script, line, item: Vec::new(), iteration: Vec::new(), message };
    caller.into_iter().for_each(|line| add_caller(&mut trap, &plan.source_name, line));
    trap
}

/// Names the line that called the library in which `trap` lies.
pub fn add_caller(trap: &mut Trap, file: &str, line: u32) {
    trap.message += &format!(", called from {file}:{line}");
}

/// The values that nested loops over `intervals` would have after `item` iterations.
pub fn loop_variables(item: u64, intervals: &[Interval]) -> Vec<i128> {
    let mut outer = i128::from(item);
    let mut variables = vec![0; intervals.len()];
    for (variable, all) in variables.iter_mut().zip(intervals).rev() {
        *variable = all.start + outer % (all.end - all.start);
        outer /= all.end - all.start;
    }
    variables
}
