//! `gpuvm eval`.

mod alpha;
mod operands;
mod rows;

use gpuvm_files::{Format, Head, Integers};

use super::args::{Data, Job};
use super::deliver::{self, Delivery};
use super::overwrite::ReadFiles;
use super::run::repeat;
use super::terminal::{self, Progress};
use crate::api::formula::{Context, Formula};
use crate::{Array, Dialect, Error, Options, Outputs, Result, Stats};
use alpha::Alpha;
use operands::Operands;
use rows::Rows;

const RESULT: &str = "result";

pub fn eval(
    text: &str,
    dialect: Dialect,
    integers: Option<Integers>,
    data: &Data,
    job: &Job,
) -> Result<()> {
    let context = Context::of(dialect);
    let formula = &Formula::parse_in(text, &context)?;
    let mut delivery =
        Delivery::plan(&[(RESULT, true)], &deliver::arguments(job, &[RESULT], None), job.json)?;
    delivery.check_overwrites(&ReadFiles::of_inputs(data), &[])?;
    let operands = Operands::resolve(formula, data)?;
    let makes_an_image = delivery.formats().any(Format::is_image);
    let mut alpha = Alpha::default();
    let mut whole = operands.arrays(makes_an_image.then_some(&mut alpha))?;
    let mut tables = operands.tables(integers)?;
    delivery.image_depth = operands.image_depth()?;
    let options = job.limits.options(job.tier);
    let mut evaluator = Evaluator { formula, job, options, stats: Stats::default() };

    match tables.pop_if(|table| !makes_an_image && table.can_stream_beside(&whole)) {
        Some(table) if tables.is_empty() => evaluator.stream(table, &whole, &mut delivery)?,
        last => {
            for table in tables.into_iter().chain(last) {
                whole.extend(table.whole()?);
            }
            let result = evaluator.evaluate(whole.iter(), 0)?;
            let can_have_alpha = delivery.formats().all(|format| format != Format::Jpeg);
            deliver_whole(&alpha.restore(result.0, can_have_alpha)?, &mut delivery)?;
        }
    }
    delivery.finish()?;
    if job.stats {
        terminal::note(evaluator.stats);
    }
    Ok(())
}

fn deliver_whole(result: &gpuvm_files::Array, delivery: &mut Delivery) -> Result<()> {
    delivery.begin(&[Head::of(RESULT, result)])?;
    delivery.append(&[result])
}

/// A free name, and its value.
type Operand<'a> = (&'a str, Array);

/// Evaluates a formula over one chunk after another, as if they were one run.
struct Evaluator<'a> {
    formula: &'a Formula<'a>,
    job: &'a Job,
    options: Options,
    stats: Stats,
}

impl Evaluator<'_> {
    fn stream(&mut self, table: Rows, whole: &[Operand], delivery: &mut Delivery) -> Result<()> {
        // Rows that have been shown or piped cannot be taken back if the table is then refused.
        if self.job.json || delivery.has_stream() {
            table.check()?;
        }
        let (rows, mut done) = (table.len(), 0);
        let progress = Progress::start("evaluating".into(), rows as u64);
        let mut is_whole = false;
        table.each_chunk(|chunk| {
            if is_whole {
                return Ok(());
            }
            let result = self.evaluate(chunk.iter().chain(whole), done)?;
            if done == 0 {
                // A formula can name a column and yet never read it.
                if !result.shape().starts_with(chunk[0].1.shape()) {
                    (is_whole, done) = (true, rows);
                    return deliver_whole(&result.0, delivery);
                }
                let mut head = Head::of(RESULT, &result.0);
                head.shape[0] = rows;
                delivery.begin(&[head])?;
            }
            done += result.shape()[0];
            progress.reach(done as u64);
            delivery.append(&[&result.0])
        })?;
        if done == rows { Ok(()) } else { Err(mistake!("the table changed while it was read")) }
    }

    fn evaluate<'o>(
        &mut self,
        operands: impl Iterator<Item = &'o Operand<'o>>,
        first_row: usize,
    ) -> Result<Array> {
        let operands: Vec<(&str, &Array)> = operands.map(|(name, array)| (*name, array)).collect();
        let spent = self.stats.elapsed.div_f64(self.job.repeat.get() as f64);
        let timeout = self.options.timeout;
        let options = Options {
            timeout: timeout.map(|all| all.saturating_sub(spent)),
            ..self.options.clone()
        };
        let outcome =
            repeat(self.job, "evaluating".into(), || self.formula.run(&operands, &options));
        if first_row == 0 {
            self.formula.warnings().iter().for_each(|warning| terminal::diagnose(warning));
        }
        match outcome {
            Ok(Outputs { mut arrays, stats, .. }) => {
                self.stats.merge(&stats);
                Ok(arrays.remove(0).1)
            }
            Err(Error::Trap(mut trap)) => {
                trap.item.iter_mut().take(1).for_each(|row| *row += first_row as i128);
                Err(Error::Trap(trap))
            }
            Err(Error::Timeout(part)) => Err(Error::Timeout(timeout.unwrap_or(part))),
            Err(error) => Err(error),
        }
    }
}
