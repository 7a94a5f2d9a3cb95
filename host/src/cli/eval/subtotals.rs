//! Reduces over rows that come in chunks of any length, with the bits of a single run.
//!
//! Rows wait until they fill a **block**, whose length is a power of two. That is a subtree of the
//! pairwise order, and its subtotal is a row of the next level, which is reduced in the same way.

use std::iter::zip;

use gpuvm_files::Head;

use super::Evaluator;
use crate::api::formula::{Formula, Step};
use crate::{Array, Result};

/// The elements to aim for in a block, which then stays in the cache.
const BLOCK_ELEMENTS: usize = 1 << 16;

pub struct Subtotals<'a> {
    step: &'a Step,
    trees: Vec<Tree>,
    /// The elements so far of each of the step's results.
    count: u64,
}

/// What waits to be reduced by one of the step's formulas, from the lowest level up.
struct Tree {
    formula: String,
    levels: Vec<Level>,
}

struct Level {
    head: Head,
    bytes: Vec<u8>,
}

impl<'a> Subtotals<'a> {
    pub fn new(step: &'a Step) -> Self {
        let tree = |formula| Tree { formula, levels: Vec::new() };
        let trees = step.subtotals(&step.reduction.axes).into_iter().map(tree).collect();
        Self { step, trees, count: 0 }
    }

    pub fn push(&mut self, evaluator: &mut Evaluator, rows: &Array) -> Result<()> {
        let sizes = self.step.reduction.axes.iter().map(|&axis| rows.shape()[axis] as u64);
        self.count += sizes.product::<u64>();
        self.trees.iter_mut().try_for_each(|tree| tree.push(evaluator, 0, rows))
    }

    /// The step's result. There must have been a row.
    pub fn finish(self, evaluator: &mut Evaluator) -> Result<Array> {
        let mut operands = vec![(Step::COUNT, Array::scalar(self.count as f64))];
        for (name, tree) in zip(Step::SUBTOTALS, self.trees) {
            operands.push((name, tree.finish(evaluator)?));
        }
        evaluator.evaluate(&Formula::parse(&self.step.total())?, &[], &operands, 0)
    }
}

impl Tree {
    fn push(&mut self, evaluator: &mut Evaluator, level: usize, rows: &Array) -> Result<()> {
        if level == self.levels.len() {
            let mut head = Head::of(Step::ELEMENTS, &rows.0);
            head.shape[0] = 0;
            self.levels.push(Level { head, bytes: Vec::new() });
        }
        let Level { head, bytes } = &mut self.levels[level];
        bytes.extend_from_slice(rows.as_bytes());
        head.shape[0] += rows.shape()[0];

        let width: usize = head.shape[1..].iter().product();
        let block = 1 << (BLOCK_ELEMENTS / width.max(1)).max(2).ilog2();
        let (blocks, block_bytes) = (head.shape[0] / block, block * width * head.dtype.size());
        for number in 0..blocks {
            let subtotal = self.reduce(evaluator, level, number * block_bytes, block)?;
            self.push(evaluator, level + 1, &subtotal)?;
        }
        let Level { head, bytes } = &mut self.levels[level];
        bytes.drain(..blocks * block_bytes);
        head.shape[0] -= blocks * block;
        Ok(())
    }

    /// The subtotal of so many `rows` of a level, from its byte `start` on.
    fn reduce(
        &self,
        evaluator: &mut Evaluator,
        level: usize,
        start: usize,
        rows: usize,
    ) -> Result<Array> {
        let Level { head, bytes } = &self.levels[level];
        let mut block =
            gpuvm_files::Array::zeros(head.dtype, &[&[rows], &head.shape[1..]].concat())?;
        let len = block.as_bytes().len();
        block.bytes_mut().copy_from_slice(&bytes[start..][..len]);
        evaluator.evaluate(
            &Formula::parse(&self.formula)?,
            &[],
            &[(Step::ELEMENTS, Array(block))],
            0,
        )
    }

    /// The rows that are left on each level are the last, incomplete subtree of the next.
    fn finish(mut self, evaluator: &mut Evaluator) -> Result<Array> {
        let mut level = 0;
        loop {
            let rows = self.levels[level].head.shape[0];
            if rows > 0 {
                let subtotal = self.reduce(evaluator, level, 0, rows)?;
                if level + 1 == self.levels.len() {
                    return Ok(subtotal);
                }
                self.push(evaluator, level + 1, &subtotal)?;
            }
            level += 1;
        }
    }
}
