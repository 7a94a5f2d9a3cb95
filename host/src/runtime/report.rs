//! The words of traps and printed lines, which are made here for every tier.

use std::io::Write as _;

use gpuvm_asm::diagnostic::printable;
use gpuvm_asm::plan::{Fault, Log, Plan, TrapSite};
use gpuvm_asm::program::format::fill;
use gpuvm_asm::program::source;
use gpuvm_asm::program::{ArrayId, SCRIPT_LINE, TextId};
use gpuvm_kernel::Scalar;

use super::Run;
use crate::{Error, Options, Result, Trap};

impl Run<'_> {
    pub(super) fn trap(&self, site: u32, value: u64, size: u32, item: Vec<i128>) -> Error {
        trap(self.plan, site, value, size, item)
    }

    pub(super) fn bad_swap(&self, arrays: [ArrayId; 2], line: u32) -> Error {
        let [first, second] = arrays.map(|id| {
            format!("`{}` is {:?}", self.plan.array(id).name, self.buffers[id.0 as usize].shape())
        });
        self.trap_at(
            line,
            format!("`swap` needs equal shapes, but {first} and {second}"),
            Vec::new(),
        )
    }

    pub(super) fn trap_at(&self, line: u32, message: String, item: Vec<i128>) -> Error {
        trap_at(self.plan, line, message, item)
    }

    pub(super) fn print(&mut self, format: TextId, values: &[Scalar]) {
        self.printed += 1;
        if self.printed <= Log::LINES.into() {
            self.show(fill(&self.plan.texts[format.0 as usize], values));
        }
    }

    /// Prints what a stage has logged, and empties the log.
    pub(super) fn print_log(&mut self) -> Result<()> {
        let Some(log) = &self.plan.log else { return Ok(()) };
        let buffer = self.buffer(log.array);
        let count = buffer.read(0)?;
        if count == 0 {
            return Ok(());
        }
        let lines: Vec<_> = log.lines(bytemuck::cast_slice(buffer.host()?)).collect();
        buffer.clear();
        lines.iter().for_each(|(format, values)| self.print(*format, values));
        self.printed += count - lines.len() as u64;
        Ok(())
    }

    pub(super) fn note_unprinted(&mut self) {
        let (limit, more) = (Log::LINES, self.printed.saturating_sub(Log::LINES.into()));
        if more > 0 {
            self.show(format!("... and {more} more; a run prints at most {limit} lines"));
        }
    }

    fn show(&mut self, line: String) {
        if self.member.batch.is_shared { self.lines.push(line) } else { show(self.options, &line) }
    }
}

/// The trap at `site`, of an item with these counters.
pub(super) fn trap(plan: &Plan, site: u32, value: u64, size: u32, item: Vec<i128>) -> Error {
    let (TrapSite { line, body, ty, fault }, module, origin) = plan.site(site);
    let value = Scalar { ty, bits: value };
    let message = match fault {
        Fault::Index { array, axis } => {
            let name = &module.array(array).name;
            format!("index {value} is outside axis {axis} of `{name}`, whose size is {size}")
        }
        Fault::Assertion(text) => fill(&module.texts[text.0 as usize], &[value]),
        Fault::OutOfFuel => "out of fuel".into(),
    };
    let Some((id, first_body)) = origin else { return trap_at(plan, line, message, item) };

    let table = plan.array(plan.tables[id.0 as usize]);
    let (name, index) = (&table.name, first_body + body as usize);
    let script = if table.sizes.is_empty() { name.clone() } else { format!("{name}[{index}]") };
    let (file, line) = match source::locate(&module.sources, line) {
        _ if line & SCRIPT_LINE != 0 => (&*plan.source_name, line & !SCRIPT_LINE),
        (Some(library), line) => (library, line),
        (None, line) => return Error::Trap(Trap { script, line, item, message }),
    };
    let message = format!("{message}, called from {script}");
    Error::Trap(Trap { script: file.into(), line, item, message })
}

fn trap_at(plan: &Plan, line: u32, message: String, item: Vec<i128>) -> Error {
    let (library, line) = source::locate(&plan.sources, line);
    Error::Trap(Trap { script: library.unwrap_or(&plan.source_name).into(), line, item, message })
}

pub(super) fn show(options: &Options, line: &str) {
    match &options.print {
        Some(print) => print(line),
        // A reader that has gone away is no reason to stop the run.
        None => drop(writeln!(std::io::stdout(), "{}", printable(line))),
    }
}
