//! Takes a formula's reductions out of it, for operands that come a chunk at a time.
//!
//! `x - mean(x * w)` becomes one [`Step`], with the argument `x * w`, and the rest, which is
//! ``x - `mean #1` ``. Every part is the text of an ordinary formula.
//!
//! A step's argument is computed chunk by chunk. An aligned run of 2^n of its elements along an
//! axis is a whole subtree of the pairwise order, and its **subtotal** is an element of the level
//! above. So subtotals give the bits of a single run, wherever the chunks end.

use gpuvm_kernel::Type;

use super::reduction::ESTIMATE;
use super::{Reducer, Reduction};
use crate::diagnostic::Span;

pub struct Split {
    /// Each comes after those that its argument reads.
    pub steps: Vec<Step>,
    /// The formula, with the name of a step in place of each call.
    pub rest: String,
}

pub struct Step {
    /// What the later parts call its result.
    pub name: String,
    /// The formula for the elements that it reduces.
    pub argument: String,
    /// The names of the steps that this formula reads.
    pub reads: Vec<String>,
    pub reduction: Reduction,
}

impl Split {
    /// Takes these `reductions`, inner ones first, out of the formula `source`.
    pub fn new<'a>(source: &str, reductions: impl Iterator<Item = &'a Reduction>) -> Self {
        let mut steps = Vec::<Step>::new();
        // The steps that no later one holds, in the order of the text.
        let mut outermost = Vec::<usize>::new();
        let mut reductions: Vec<&Reduction> = reductions.collect();
        reductions.sort_by_key(|it| it.call.end);
        for reduction in reductions {
            let is_before = |&at: &usize| steps[at].reduction.call.start < reduction.call.start;
            let inner = outermost.split_off(outermost.partition_point(is_before));
            let argument = text(source, reduction.argument.clone(), &inner, &steps);
            let mut name = format!("{} #{}", reduction.reducer.name(), steps.len() + 1);
            while source.contains(&format!("`{name}`")) {
                name.push('\'');
            }
            let reads = inner.iter().map(|&at| steps[at].name.clone()).collect();
            outermost.push(steps.len());
            steps.push(Step { name, argument, reads, reduction: reduction.clone() });
        }
        let rest = match steps.is_empty() {
            true => source.into(),
            false => text(source, 0..source.len(), &outermost, &steps),
        };
        Self { steps, rest }
    }
}

/// The `part` of `source`, with names for the `inner` steps. Each line keeps its number.
fn text(source: &str, part: Span, inner: &[usize], steps: &[Step]) -> String {
    let line_ends = |span: Span| "\n".repeat(source[span].matches('\n').count());
    let (mut text, mut at) = (format!("({}", line_ends(0..part.start)), part.start);
    for Step { name, reduction: Reduction { call, .. }, .. } in inner.iter().map(|&it| &steps[it]) {
        if call.end <= part.end {
            text += &format!("{}`{name}`{}", &source[at..call.start], line_ends(call.clone()));
            at = call.end;
        }
    }
    // The line may end in a comment.
    text + &source[at..part.end] + "\n)"
}

impl Step {
    /// What the formulas of [`subtotals`](Self::subtotals) call their operand.
    pub const ELEMENTS: &str = "elements";
    /// What [`total`](Self::total) calls the results of those formulas, in order.
    pub const SUBTOTALS: [&str; 2] = ["subtotals", "estimates"];
    /// What it calls the number of elements that each of its own stands for.
    pub const COUNT: &str = "count";

    /// The formula for its result, from one for all its `elements`.
    pub fn whole(&self, elements: &str) -> String {
        self.call(self.reduction.reducer, elements, "")
    }

    /// One or two formulas that reduce elements along some `axes`, and keep those with a size of 1.
    /// Each also combines its own results. The last axis must be done first, and then outwards.
    pub fn subtotals(&self, axes: &[usize]) -> Vec<String> {
        let Reduction { reducer, ty, .. } = self.reduction;
        let name = if reducer == Reducer::Mean { "sum" } else { reducer.name() };
        let of =
            |ty| format!("{name}({ty}({}), axis={}, keepdims=true)", Self::ELEMENTS, tuple(axes));
        let estimates = self.reduction.is_checked().then(|| of(Type::F64));
        [of(ty) + self.mask()].into_iter().chain(estimates).collect()
    }

    /// The formula for its result, from subtotals that each cover all the axes.
    pub fn total(&self) -> String {
        let (Reduction { reducer, ty, .. }, [totals, estimates]) =
            (&self.reduction, Self::SUBTOTALS);
        match reducer {
            Reducer::Mean => {
                format!("{ty}(f64({}) / {})", self.call(Reducer::Sum, totals, ""), Self::COUNT)
            }
            _ if self.reduction.is_checked() => {
                self.call(*reducer, totals, &format!(", `{ESTIMATE}`={estimates}"))
            }
            _ => self.call(*reducer, totals, ""),
        }
    }

    fn call(&self, reducer: Reducer, operand: &str, more: &str) -> String {
        let Reduction { axes, keeps_axes, may_wrap, .. } = &self.reduction;
        let (name, mask) = (reducer.name(), if *may_wrap { self.mask() } else { "" });
        format!("{name}({operand}, axis={}, keepdims={keeps_axes}{more}){mask}", tuple(axes))
    }

    /// A mask that keeps every bit, and lets an integer result wrap.
    fn mask(&self) -> &'static str {
        match self.reduction.ty {
            Type::I64 => " & -1",
            Type::U64 => " & 0xFFFFFFFFFFFFFFFF",
            _ => "",
        }
    }
}

fn tuple(axes: &[usize]) -> String {
    format!("({})", axes.iter().map(|axis| format!("{axis},")).collect::<String>())
}
