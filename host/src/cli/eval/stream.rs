//! Evaluates a formula over a table that is read a chunk of rows at a time.
//!
//! A reduction over the rows takes a pass of its own, which it shares with those that do not need
//! its result. So `(x - mean(x)) / max(x)` reads the table twice.

use std::collections::HashSet;
use std::iter::zip;

use gpuvm_files::Head;

use super::rows::Rows;
use super::subtotals::Subtotals;
use super::{Evaluator, Operand, RESULT, deliver_whole};
use crate::api::formula::{self, Axes, Context, Formula, Split, Step};
use crate::cli::deliver::Delivery;
use crate::cli::terminal::{self, Progress};
use crate::{Array, Result, Tier};

pub struct Stream<'a> {
    table: &'a Rows<'a>,
    /// The operands that are not in the table.
    whole: &'a [Operand<'a>],
    context: &'a Context,
    split: Split,
    /// The dimensions that run along the table's rows.
    row_dimensions: HashSet<usize>,
    result_has_rows: bool,
}

impl<'a> Stream<'a> {
    /// `None` if a row of the formula needs other rows of the table, or of another operand.
    pub fn plan(
        formula: &'a Formula,
        table: &'a Rows<'a>,
        whole: &'a [Operand<'a>],
        tier: Tier,
    ) -> Result<Option<Self>> {
        if table.len() < 2 || table.is_indexed() {
            return Ok(None);
        }
        let columns = table.heads();
        let in_table = columns.iter().map(|Head { name, dtype, shape }| formula::Operand {
            name,
            dtype: *dtype,
            typing: formula::Typing::Strong,
            shape,
        });
        let others = whole.iter().map(|(name, array)| formula::Operand::of(name, array));
        let mut operands: Vec<_> = in_table.chain(others).collect();
        operands.sort_unstable_by_key(|operand| operand.name);
        let needs = formula.needs(&operands.iter().map(|it| it.name).collect::<Vec<_>>())?;
        let variant = formula.checked(&operands, &needs, tier)?.variant;

        let Axes { alignments, result, reductions } = &variant.axes;
        let columns: HashSet<&str> = columns.iter().map(|head| &*head.name).collect();
        let (along_rows, others): (Vec<&formula::Alignment>, Vec<_>) = alignments
            .iter()
            .partition(|it| it.axis == 0 && columns.contains(operands[it.input].name));
        let rows: HashSet<usize> = along_rows.iter().map(|it| it.dimension).collect();
        let has_rows = |dimensions: &[usize]| dimensions.iter().any(|it| rows.contains(it));
        let keeps_rows =
            |it: &formula::Reduction| has_rows(&it.dimensions) && !it.axes.contains(&0);
        let mut stages = reductions.iter().map(|it| &it.dimensions).chain([result]);
        if others
            .iter()
            .any(|it| has_rows(&[it.dimension]) && operands[it.input].shape[it.axis] != 1)
            || stages.any(|dimensions| has_rows(dimensions.get(1..).unwrap_or_default()))
            || reductions.iter().any(|it| it.is_indexed && keeps_rows(it))
        {
            return Ok(None);
        }
        variant.script.warnings().iter().for_each(|warning| terminal::diagnose(warning));
        // A reduction within each row is left in the formula, as each chunk can do it alone.
        let split = formula.split(reductions.iter().filter(|it| !keeps_rows(it)));
        let (context, result_has_rows) = (formula.context(), has_rows(result));
        Ok(Some(Self { table, whole, context, split, row_dimensions: rows, result_has_rows }))
    }

    pub fn run(&self, evaluator: &mut Evaluator, delivery: &mut Delivery) -> Result<()> {
        let mut totals = Vec::<Operand>::new();
        let mut waiting: Vec<&Step> = self.split.steps.iter().collect();
        while !waiting.is_empty() {
            let known: HashSet<&str> = totals.iter().map(|(name, _)| *name).collect();
            let is_ready = |step: &Step| step.reads.iter().all(|name| known.contains(&**name));
            // Those that need no pass go first, as they may let more steps share the next.
            let needs_pass = waiting.iter().all(|it| !is_ready(it) || self.has_rows(it));
            let is_next = |step: &mut &Step| is_ready(step) && self.has_rows(step) == needs_pass;
            let steps: Vec<&Step> = waiting.extract_if(.., is_next).collect();
            let results = if needs_pass {
                self.reduce_rows(evaluator, &steps, &totals)?
            } else {
                let reduce = |it: &&Step| self.once(evaluator, &it.whole(&it.argument), &totals);
                steps.iter().map(reduce).collect::<Result<_>>()?
            };
            totals.extend(zip(steps.iter().map(|step| &*step.name), results));
        }
        if !self.result_has_rows {
            return deliver_whole(&self.once(evaluator, &self.split.rest, &totals)?.0, delivery);
        }

        // Rows that have been shown or piped cannot be taken back if the table is then refused.
        if evaluator.job.json || delivery.has_stream() {
            self.table.check()?;
        }
        let rest = Formula::parse_in(&self.split.rest, self.context)?;
        self.pass(|operands, first_row| {
            let result = evaluator.evaluate(&rest, operands, &totals, first_row)?;
            if first_row == 0 {
                let mut head = Head::of(RESULT, &result.0);
                head.shape[0] = self.table.len();
                delivery.begin(&[head])?;
            }
            delivery.append(&[&result.0])
        })
    }

    fn has_rows(&self, step: &Step) -> bool {
        step.reduction.dimensions.first().is_some_and(|it| self.row_dimensions.contains(it))
    }

    /// Evaluates a part that reads no row, though it may name a column.
    fn once(&self, evaluator: &mut Evaluator, text: &str, totals: &[Operand]) -> Result<Array> {
        let (formula, no_rows) = (Formula::parse_in(text, self.context)?, self.table.none()?);
        evaluator.evaluate(&formula, &Vec::from_iter(no_rows.iter().chain(self.whole)), totals, 0)
    }

    /// The results of `steps`, which all reduce over the rows, from one pass.
    fn reduce_rows(
        &self,
        evaluator: &mut Evaluator,
        steps: &[&Step],
        totals: &[Operand],
    ) -> Result<Vec<Array>> {
        let mut running = Vec::new();
        for step in steps {
            running.push((Formula::parse_in(&step.argument, self.context)?, Subtotals::new(step)));
        }
        self.pass(|operands, first_row| {
            running.iter_mut().try_for_each(|(argument, subtotals)| {
                let elements = evaluator.evaluate(argument, operands, totals, first_row)?;
                subtotals.push(evaluator, &elements)
            })
        })?;
        running.into_iter().map(|(_, subtotals)| subtotals.finish(evaluator)).collect()
    }

    /// Reads the table once. `visit` gets each chunk's operands, and the number of its first row.
    fn pass(&self, mut visit: impl FnMut(&[&Operand], usize) -> Result<()>) -> Result<()> {
        let (rows, mut done) = (self.table.len(), 0);
        let progress = Progress::start("evaluating".into(), rows as u64);
        self.table.each_chunk(|chunk| {
            visit(&Vec::from_iter(chunk.iter().chain(self.whole)), done)?;
            done += chunk[0].1.shape()[0];
            progress.reach(done as u64);
            Ok(())
        })?;
        if done == rows { Ok(()) } else { Err(mistake!("the table changed while it was read")) }
    }
}
