//! Rematerialisation: computes a cheap value again where that saves holding it for long.
//!
//! Sharing every subexpression of a large formula can leave hundreds of values live at once. So a
//! run of straight-line code may hold only a few. When it is full, it evicts the cheap value whose
//! next use is furthest away, as an ideal cache would.

use gpuvm_kernel::Op;
use smallvec::SmallVec;

use super::body::{Body, PerRegister};
use super::structure;
use crate::program::{Instr, Reg};

/// How many values a run should hold: the first of these that does not make it too long.
const CAPACITIES: [usize; 4] = [12, 16, 24, 48];
const MAX_GROWTH_PERCENT: usize = 25;
/// A cheap value takes at most this many light operations, starting from anchors.
const MAX_COST: u32 = 12;
/// A value with this many users is an **anchor**: worth keeping, to compute others from.
const ANCHOR_USERS: usize = 8;
/// Shorter runs have too few values to matter.
const MIN_RUN: usize = 64;

/// Returns whether anything changed, which may have left dead code.
pub fn recompute(body: &mut Body) -> bool {
    let Body { code, registers, .. } = body;
    let runs = || code.split_inclusive(structure::ends_run);
    if runs().all(|run| run.len() < MIN_RUN) {
        return false;
    }
    let mut planner = Planner::new(code, registers.count());
    let mut order = Vec::with_capacity(code.len());
    let mut start = 0;
    for run in runs() {
        planner.plan(start..start + run.len(), &mut order);
        start += run.len();
    }
    if order.len() == code.len() {
        return false;
    }

    let mut latest_copy = PerRegister::new(registers.count(), None);
    let mut originals = 0;
    let instruction = |position: usize| {
        let mut instr = code[position].clone();
        if position < originals {
            latest_copy[instr.results[0]] = Some(registers.new_value(instr.results[0].ty));
        }
        originals = originals.max(position + 1);
        instr.rename(|reg| latest_copy[reg].unwrap_or(reg));
        instr
    };
    *code = order.into_iter().map(instruction).collect();
    true
}

type Run = std::ops::Range<usize>;

#[derive(Clone, Default)]
struct LiveValue {
    definition: usize,
    /// The positions of its users, in order.
    uses: SmallVec<[u32; 4]>,
    /// The operations that it takes to compute again, if it is cheap.
    cost: Option<u32>,
}

struct Planner<'a> {
    code: &'a [Instr],
    values: PerRegister<LiveValue>,
    /// The cheap values that are in registers.
    held: Vec<Reg>,
    /// The position at which the latest stage began. A value from before that is a uniform, and
    /// takes no register of an item.
    stage_start: usize,
}

impl<'a> Planner<'a> {
    fn new(code: &'a [Instr], registers: usize) -> Self {
        let mut values = PerRegister::new(registers, LiveValue::default());
        for (position, instr) in code.iter().enumerate() {
            instr.reads().for_each(|reg| values[reg].uses.push(position as u32));
            instr.results.iter().for_each(|&reg| values[reg].definition = position);
        }
        Self { code, values, held: Vec::new(), stage_start: 0 }
    }

    /// Appends the positions of `run` to `order`, some of them more than once.
    fn plan(&mut self, run: Run, order: &mut Vec<usize>) {
        if !(run.len() >= MIN_RUN && self.plan_with_repeats(&run, order)) {
            order.extend(run.clone());
        }
        if self.code[run.end - 1].op == Op::Parallel {
            self.stage_start = run.end - 1;
        }
    }

    fn plan_with_repeats(&mut self, run: &Run, order: &mut Vec<usize>) -> bool {
        for instr in &self.code[run.clone()] {
            if instr.op.is_operation() && instr.op != Op::Mov && !instr.op.is_heavy() {
                self.values[instr.results[0]].cost = self.cost(instr, run);
            }
        }
        let dear = self.dear_values_held(run);
        let start = order.len();
        let limit = start + run.len() + run.len() * MAX_GROWTH_PERCENT / 100;
        CAPACITIES.into_iter().any(|capacity| {
            self.held.clear();
            let fits = run.clone().zip(&dear).all(|(position, &dear)| {
                self.place(position, order);
                self.evict(position, capacity.saturating_sub(dear).max(capacity / 4));
                order.len() <= limit
            });
            if !fits {
                order.truncate(start);
            }
            fits
        })
    }

    fn cost(&self, instr: &Instr, run: &Run) -> Option<u32> {
        let operand_cost = |reg: Reg| {
            let LiveValue { definition, ref uses, cost } = self.values[reg];
            cost.or((uses.len() >= ANCHOR_USERS || definition < self.stage_start).then_some(0))
        };
        let cost = 1 + instr.reads().map(operand_cost).sum::<Option<u32>>()?;
        let last_use = *self.values[instr.results[0]].uses.last()? as usize;
        (cost <= MAX_COST && last_use < run.end).then_some(cost)
    }

    /// After each instruction, how many of the run's values that are not cheap are still needed.
    fn dear_values_held(&self, run: &Run) -> Vec<usize> {
        let mut last_uses = vec![0; run.len()];
        let mut held = 0;
        let after = |position: usize| {
            for value in self.code[position].results.iter().map(|&reg| &self.values[reg]) {
                if let (None, Some(&last_use)) = (value.cost, value.uses.last()) {
                    held += 1;
                    last_uses[(last_use as usize).clamp(position, run.end - 1) - run.start] += 1;
                }
            }
            held -= last_uses[position - run.start];
            held
        };
        run.clone().map(after).collect()
    }

    /// Recurses no deeper than [`MAX_COST`].
    fn place(&mut self, position: usize, order: &mut Vec<usize>) {
        let instr = &self.code[position];
        for reg in instr.reads() {
            if self.values[reg].cost.is_some() && !self.held.contains(&reg) {
                self.place(self.values[reg].definition, order);
            }
        }
        order.push(position);
        self.held.extend(instr.results.iter().filter(|&&reg| self.values[reg].cost.is_some()));
    }

    fn evict(&mut self, position: usize, capacity: usize) {
        let Self { held, values, .. } = self;
        held.retain(|&reg| values[reg].uses.last() > Some(&(position as u32)));
        if held.len() > capacity {
            held.sort_unstable_by_key(|&reg| {
                let uses = &values[reg].uses;
                (uses[uses.partition_point(|&at| at as usize <= position)], reg)
            });
            held.truncate(capacity);
        }
    }
}
