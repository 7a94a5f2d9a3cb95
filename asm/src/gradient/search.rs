//! The code with which an item of a [gather](super::gather) finds the items that add to its element.
//!
//! | An index of the form | Is reached by |
//! |---|---|
//! | `i + k` | One `i` at most |
//! | `clamp(i + k, low, high)` | The same, but at `low` or `high` by every `i` beyond too |
//! | `(i + k) % n` | Every `n`th `i` |

use gpuvm_kernel::{Op, Type};
use rustc_hash::FxHashMap;

use super::code::{Code, int};
use super::gather::{Gather, Solved};
use super::index::{Affine, Edge, Indices};
use super::tree::{self, Block, Need, Node};
use crate::program::{ArrayId, CounterRange, Operand, Reg};

type Names = FxHashMap<Reg, Operand>;

const OVERFLOWS: &str = "an index that is differentiated must not overflow an `i32`";

/// A range along an axis of this `size`, with every element that any of the `indices` can reach.
/// `is_costly` says that each element's search is more than one test.
pub fn reach<'a>(
    code: &mut Code,
    facts: &Indices,
    indices: impl Iterator<Item = &'a Solved>,
    size: Operand,
    is_costly: bool,
) -> CounterRange {
    let (names, mut is_whole, mut hull) = (Names::default(), false, [i32::MAX, -1].map(int));
    for index in indices {
        let is_near = index.rest.terms.is_empty() && i16::try_from(index.rest.constant).is_ok();
        let mut extent = facts.extent(code, &index.affine(), &names);
        if !is_near {
            let limits = [i32::MIN, i32::MAX].map(|it| Operand::constant(i64::from(it)));
            let sides =
                [[limits[0], extent[0]], [extent[1], limits[1]]].map(|it| code.op(Op::Le, it));
            let fits = code.op(Op::And, sides);
            code.assert(fits, OVERFLOWS, Need::Always);
        }
        extent = extent.map(|it| code.convert(it, Type::I32));
        if let Edge::Clamp(bounds) = &index.edge {
            extent = clamped(code, facts, bounds, extent, &names);
        }
        hull = [code.op(Op::Min, [hull[0], extent[0]]), code.op(Op::Max, [hull[1], extent[1]])];
        is_whole |= index.spans || is_near && !is_costly && facts.counters.contains(&index.counter);
    }
    if is_whole {
        return CounterRange::exclusive(int(0), size);
    }
    let last = code.op(Op::Sub, [size, int(1)]);
    CounterRange::inclusive(code.op(Op::Max, [hull[0], int(0)]), code.op(Op::Min, [hull[1], last]))
}

fn clamped(
    code: &mut Code,
    facts: &Indices,
    bounds: &[(Op, Affine)],
    values: [Operand; 2],
    names: &Names,
) -> [Operand; 2] {
    bounds.iter().fold(values, |values, (op, bound)| {
        let bound = facts.evaluate(code, bound, names);
        values.map(|value| code.op(*op, [value, bound]))
    })
}

/// The position of an item in its stage's spills.
pub fn offsets(code: &mut Code, stage: &Node, name: impl Fn(Reg) -> Operand) -> Vec<Operand> {
    let counters = stage.instr.results.iter().zip(CounterRange::all(&stage.instr.operands));
    counters.map(|(&counter, range)| code.op(Op::Sub, [name(counter), range.start])).collect()
}

/// The code that a gather runs for each item of the first stage that it finds.
#[derive(Default)]
pub struct Part {
    pub code: Block,
    /// What that reads, each with its spill if it has one.
    pub inputs: Vec<(Reg, Option<ArrayId>)>,
    /// The spill that says whether the item came to the code, if it may not have.
    pub is_reached: Option<ArrayId>,
}

pub struct Search<'w, 'p> {
    pub code: &'w mut Code<'p>,
    pub gather: &'w Gather<'w, 'w>,
    pub part: &'w Part,
    pub stage: &'w Node,
    pub facts: &'w Indices<'w>,
}

impl Search<'_, '_> {
    /// Most elements are found by one item at most. Only those at an edge need loops to find theirs.
    pub fn write(&mut self, names: &Names) {
        let edges = self.gather.axes.iter().filter(|axis| axis.edge != Edge::None);
        let are_single = Vec::from_iter(edges.map(|axis| self.is_single(axis, names)));
        let Some(is_single) = are_single.into_iter().reduce(|a, b| self.code.op(Op::And, [a, b]))
        else {
            return self.find_all(names.clone(), true);
        };
        self.code.open_if(is_single);
        self.find_all(names.clone(), true);
        self.code.next_block();
        self.find_all(names.clone(), false);
        self.code.close();
    }

    fn evaluate(&mut self, affine: &Affine, names: &Names) -> Operand {
        self.facts.evaluate(self.code, affine, names)
    }

    /// The first and the last value of one of the stage's counters.
    fn first_and_last(&mut self, counter: Reg) -> Option<[Operand; 2]> {
        let range = self.facts.counters.contains(&counter).then(|| self.facts.range(counter))?;
        let excluded = int((!range.is_inclusive).into());
        Some([range.start, self.code.op(Op::Sub, [range.end, excluded])])
    }

    /// The least and the greatest value of a clamped index.
    fn limits(&mut self, bounds: &[(Op, Affine)], names: &Names) -> [Operand; 2] {
        clamped(self.code, self.facts, bounds, [i32::MIN, i32::MAX].map(int), names)
    }

    fn period(&mut self, modulus: &Affine, names: &Names) -> Operand {
        let modulus = self.evaluate(modulus, names);
        self.code.op(Op::Abs, [modulus])
    }

    fn is_single(&mut self, axis: &Solved, names: &Names) -> Operand {
        let position = names[&axis.position];
        let sides = match &axis.edge {
            Edge::None => return Operand::constant(true),
            Edge::Clamp(bounds) => {
                let [low, high] = self.limits(bounds, names);
                [[low, position], [position, high]]
            }
            Edge::Wrap(modulus) => {
                let [first, last] = self.first_and_last(axis.counter).expect("it is the stage's");
                let period = self.period(modulus, names);
                [[position, period], [self.code.op(Op::Sub, [last, first]), period]]
            }
        };
        let sides = sides.map(|pair| self.code.op(Op::Lt, pair));
        self.code.op(Op::And, sides)
    }

    /// Writes the loops and tests that find the items, around the code for each.
    fn find_all(&mut self, mut names: Names, is_single: bool) {
        let depth = self.code.depth();
        for axis in &self.gather.axes {
            for other in self.facts.varying(&axis.rest) {
                let value = match names.get(&other) {
                    Some(&known) => known,
                    None if !axis.spans && (is_single || axis.edge == Edge::None) => {
                        self.open_narrowed(axis, other, &names)
                    }
                    None => {
                        let range = self.facts.range(other);
                        let recompute = |it| self.facts.recompute(self.code, it, &mut names);
                        let bounds = range.bounds().map(recompute);
                        self.code.open_range(range.with_bounds(bounds))
                    }
                };
                names.insert(other, value);
            }
            let value = self.find(axis, &names, is_single);
            names.insert(axis.counter, value);
        }
        self.run(names);
        self.code.close_to(depth);
    }

    /// Opens a loop over those values of an `other` counter in the index that can give the position.
    fn open_narrowed(&mut self, axis: &Solved, other: Reg, names: &Names) -> Operand {
        let coefficient = axis.rest.terms[&other];
        // `other * |coefficient|` is this, plus or minus the position.
        let mut multiple = Affine::default().plus(-coefficient.signum(), &axis.affine());
        multiple.terms.remove(&other);
        let position = self.code.convert(names[&axis.position], Type::I64);
        let [sign, step] = [coefficient.signum().into(), i64::from(coefficient).abs()]
            .map(|it: i64| Operand::constant(it));
        let [low, high] = self.facts.extent(self.code, &multiple, names).map(|it| {
            let multiple = self.code.op(Op::Fma, [position, sign, it]);
            self.code.op(Op::FloorDiv, [multiple, step])
        });
        let [first, last] = self.facts.extent(self.code, &other.into(), names);
        let range = CounterRange::inclusive(
            self.code.op(Op::Max, [low, first]),
            self.code.op(Op::Min, [high, last]),
        );
        let value = self.code.open_range(range);
        self.code.convert(value, Type::I32)
    }

    /// Opens what finds the values of an axis's counter, and gives the present one.
    fn find(&mut self, axis: &Solved, names: &Names, is_single: bool) -> Operand {
        let (position, rest) = (names[&axis.position], self.evaluate(&axis.rest, names));
        let mut value =
            self.code.op(Op::Sub, if axis.sign == 1 { [position, rest] } else { [rest, position] });
        // A loop's bounds are tested where it stands.
        let Some([first, last]) = self.first_and_last(axis.counter) else { return value };
        match &axis.edge {
            Edge::Clamp(bounds) if !is_single => {
                // Far from the items, the difference may not fit 32 bits.
                let start = self.code.op(Op::Add, [first, rest]);
                let [wide, start, least, most] =
                    [position, start, first, last].map(|it| self.code.convert(it, Type::I64));
                let one = Operand::constant(1i64);
                let steps = [
                    (Op::Sub, start),
                    (Op::Add, least),
                    (Op::Max, self.code.op(Op::Sub, [least, one])),
                    (Op::Min, self.code.op(Op::Add, [most, one])),
                ];
                let wide = steps.into_iter().fold(wide, |it, (op, by)| self.code.op(op, [it, by]));
                value = self.code.convert(wide, Type::I32);
                let [low, high] = self.limits(bounds, names);
                let is_possible = self.code.contains(CounterRange::inclusive(low, high), position);
                self.code.open_if(is_possible);
                let ends =
                    [(low, Op::Max, first), (high, Op::Min, last)].map(|(limit, op, end)| {
                        let (is_at_limit, inside) = (
                            self.code.op(Op::Eq, [position, limit]),
                            self.code.op(op, [value, end]),
                        );
                        self.code.op(Op::Select, [is_at_limit, end, inside])
                    });
                return self.code.open_range(CounterRange::inclusive(ends[0], ends[1]));
            }
            Edge::Wrap(modulus) => {
                let period = self.period(modulus, names);
                let start = self.code.op(Op::Add, [first, rest]);
                let start = self.code.op(Op::Mod, [start, period]);
                let offset = self.code.op(Op::Sub, [position, start]);
                let is_behind = self.code.op(Op::Lt, [offset, int(0)]);
                let lap = self.code.op(Op::Select, [is_behind, period, int(0)]);
                let offset = self.code.op(Op::Add, [offset, lap]);
                value = self.code.op(Op::Add, [first, offset]);
                if !is_single {
                    let is_possible = self.code.op(Op::Lt, [position, period]);
                    self.code.open_if(is_possible);
                    let remaining = self.code.op(Op::Sub, [last, value]);
                    let laps = self.code.op(Op::FloorDiv, [remaining, period]);
                    let lap = self.code.open_range(CounterRange::inclusive(int(0), laps));
                    return self.code.op(Op::Fma, [lap, period, value]);
                }
            }
            _ => {}
        }
        let is_item = self.code.contains(CounterRange::inclusive(first, last), value);
        self.code.open_if(is_item);
        value
    }

    /// Writes the code of one item, whose counters are in `names`.
    fn run(&mut self, mut names: Names) {
        let at = offsets(self.code, self.stage, |counter| names[&counter]);
        if let Some(spill) = self.part.is_reached {
            let is_reached = self.code.load(spill, &at);
            self.code.open_if(is_reached);
        }
        let mut copies = FxHashMap::default();
        for &(reg, spill) in &self.part.inputs {
            let value = match spill {
                Some(spill) => self.code.load(spill, &at),
                None => self.facts.recompute(self.code, reg.into(), &mut names),
            };
            copies.insert(reg, self.code.variable(value));
        }
        for axis in &self.gather.axes {
            copies.insert(axis.position, self.code.variable(names[&axis.position]));
        }
        let block = tree::rewrite(self.part.code.clone(), &mut |mut node, out| {
            let pinned = node.instr.results.first().filter(|_| node.instr.op == Op::For);
            let pinned = pinned.filter(|&&it| self.gather.pins(it)).map(|counter| names[counter]);
            node.need = Need::IfUsed;
            node.instr
                .rename(|reg| *copies.entry(reg).or_insert_with(|| self.code.register(reg.ty)));
            let Some(value) = pinned else { return out.push(node) };
            self.code.aside(out, |code| {
                code.set(node.instr.results[0], value);
                let is_iteration = code.contains(CounterRange::of(&node.instr.operands), value);
                code.open_if(is_iteration);
                code.extend(node.blocks.remove(0));
                code.close();
            });
        });
        self.code.extend(block);
    }
}
