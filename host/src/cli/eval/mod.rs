//! `gpuvm eval`.

mod alpha;
mod operands;
mod rows;
mod stream;
mod subtotals;

use gpuvm_files::{Format, Head, Integers};

use super::args::{Data, Job};
use super::deliver::{self, Delivery};
use super::overwrite::ReadFiles;
use super::run::repeat;
use super::terminal;
use crate::api::formula::{Context, Formula};
use crate::{Array, Dialect, Error, Options, Outputs, Result, Stats};
use alpha::Alpha;
use operands::Operands;
use stream::Stream;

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
    let tables = operands.tables(integers)?;
    delivery.image_depth = operands.image_depth()?;
    let options = job.limits.options(job.tier);
    let mut evaluator = Evaluator { job, options, stats: Stats::default() };

    let stream = match &tables[..] {
        [table] if !makes_an_image => Stream::plan(formula, table, &whole, job.tier)?,
        _ => None,
    };
    if let Some(stream) = stream {
        stream.run(&mut evaluator, &mut delivery)?;
    } else {
        for table in &tables {
            whole.extend(table.whole()?);
        }
        let result = evaluator.evaluate(formula, &Vec::from_iter(&whole), &[], 0);
        formula.warnings().iter().for_each(|warning| terminal::diagnose(warning));
        let can_have_alpha = delivery.formats().all(|format| format != Format::Jpeg);
        deliver_whole(&alpha.restore(result?.0, can_have_alpha)?, &mut delivery)?;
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

/// Evaluates the parts and the chunks of a formula one after another, as if they were one run.
struct Evaluator<'a> {
    job: &'a Job,
    options: Options,
    stats: Stats,
}

impl Evaluator<'_> {
    /// `totals` are the results of earlier parts.
    fn evaluate(
        &mut self,
        formula: &Formula,
        operands: &[&Operand],
        totals: &[Operand],
        first_row: usize,
    ) -> Result<Array> {
        let operands: Vec<_> = operands.iter().map(|(name, array)| (*name, array)).collect();
        let totals: Vec<_> = totals.iter().map(|(name, array)| (*name, array)).collect();
        let spent = self.stats.elapsed.div_f64(self.job.repeat.get() as f64);
        let timeout = self.options.timeout;
        let options = Options {
            timeout: timeout.map(|all| all.saturating_sub(spent)),
            ..self.options.clone()
        };
        let run = || formula.run_with_totals(&operands, &totals, &options);
        match repeat(self.job, "evaluating".into(), run) {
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
