//! The lines that a script prints, which are formatted on the host for every tier.

use std::io::Write as _;

use gpuvm_asm::diagnostic::printable;
use gpuvm_asm::plan::{Log, Plan};
use gpuvm_asm::program::TextId;
use gpuvm_asm::program::format::fill;
use gpuvm_kernel::Scalar;

use super::Options;
use super::arrays::Arrays;
use super::context::RunContext;
use crate::Result;

#[derive(Default)]
pub struct Printer {
    /// The lines that the script has asked to print, shown or not.
    count: u64,
    /// In a batch lines are held until the end, so that no other script's come between them.
    pub held: Vec<String>,
}

impl Printer {
    pub fn print(&mut self, context: &RunContext, plan: &Plan, format: TextId, values: &[Scalar]) {
        self.count += 1;
        if self.count <= Log::LINES.into() {
            self.show_or_hold(context, fill(&plan.texts[format.0 as usize], values));
        }
    }

    /// Prints what stages have written to the plan's log, and empties that.
    pub fn print_log(
        &mut self,
        context: &RunContext,
        plan: &Plan,
        arrays: &mut Arrays,
    ) -> Result<()> {
        let Some(log) = &plan.log else { return Ok(()) };
        let buffer = &mut arrays[log.array];
        let count = buffer.read(0)?;
        if count == 0 {
            return Ok(());
        }
        let lines: Vec<_> = log.lines(bytemuck::cast_slice(buffer.host()?)).collect();
        buffer.clear();
        lines.iter().for_each(|(format, values)| self.print(context, plan, *format, values));
        self.count += count - lines.len() as u64;
        Ok(())
    }

    /// Says how many lines were over the limit, if any were.
    pub fn finish(&mut self, context: &RunContext) {
        let (limit, more) =
            (Log::LINES, std::mem::take(&mut self.count).saturating_sub(Log::LINES.into()));
        if more > 0 {
            self.show_or_hold(
                context,
                format!("... and {more} more; a run prints at most {limit} lines"),
            );
        }
    }

    fn show_or_hold(&mut self, context: &RunContext, line: String) {
        if context.is_batch { self.held.push(line) } else { show(&context.options, &line) }
    }
}

pub fn show(options: &Options, line: &str) {
    match &options.print {
        Some(print) => print(line),
        // A reader that has gone away is no reason to stop the run.
        None => drop(writeln!(std::io::stdout(), "{}", printable(line))),
    }
}
