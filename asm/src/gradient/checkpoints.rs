//! Takes a loop's iterations from last to first, however many there are, with a fixed number of
//! **checkpoints**: saved states, from which the loop is run again as far as the iteration that is
//! wanted.
//!
//! They form a stack, and are placed binomially (Griewank, 1992). With `s` of them, a loop of up to
//! C(s + t, s) iterations runs each at most `t` more times. So 32 serve 560 iterations with two
//! more runs, and a million with six.

use gpuvm_kernel::{Element, Op, Type};
use rustc_hash::FxHashSet;

use super::code::{Code, int};
use super::forward::Sweep;
use super::tree::{Block, Node};
use super::undo::{Footprint, Measure, Saved};
use super::{Result, refuse};
use crate::program::limits::MAX_PRIVATE_BYTES;
use crate::program::{ArrayId, MAX_AXES, Operand, Reg, Role, Size};

/// How many checkpoints a loop in an item has. Between these, as many as fit `ITEM_BYTES`, since a
/// compiled kernel keeps only small private arrays in local memory.
const IN_ITEM: std::ops::RangeInclusive<u64> = 8..=32;
const ITEM_BYTES: u64 = 768;
/// A top-level loop has one for each iteration up to so many, if its budget allows.
const AT_TOP_LEVEL: i32 = 8;

/// The checkpoints of one loop. Their number is chosen once it is known which arrays are needed.
pub struct Checkpoints {
    /// A register of the prologue.
    count: Reg,
    /// Each has the checkpoint as its first axis.
    pub arrays: Vec<ArrayId>,
    /// For a top-level loop.
    pub iterations: Option<Measure>,
    known_iterations: Option<i32>,
}

/// The state that a loop changes, each part with the array that holds its checkpoints.
struct State {
    variables: Vec<(Reg, ArrayId)>,
    heights: Vec<(ArrayId, ArrayId)>,
    arrays: Vec<(ArrayId, ArrayId)>,
}

impl Sweep<'_> {
    /// Runs `body` for each iteration from the last, in the state in which that iteration began, and
    /// with the value that it had in `counter`.
    pub fn reverse_from_checkpoints(
        &mut self,
        node: &Node,
        saved: &Saved,
        footprint: &Footprint,
        counter: Option<Reg>,
        body: Block,
    ) -> Result {
        let iterations = saved.iterations.expect("it was counted");
        let (capacity, starts, state) = self.allocate_checkpoints(node, footprint, iterations)?;
        let top = self.code.variable(int(0));
        self.code.store(starts, &[int(0)], int(0));
        self.save_checkpoint(&state, int(0));
        let last = self.code.op(Op::Sub, [iterations, int(1)]);
        let done = self.code.open_for(int(0), iterations);
        let wanted = self.code.op(Op::Sub, [last, done]);
        let latest = self.code.get(top);
        let reached = self.code.load(starts, &[latest]);
        let reached = self.code.variable(reached);
        self.load_checkpoint(&state, latest);

        self.code.open_while();
        let is_short = self.code.op(Op::Lt, [reached.into(), wanted]);
        self.code.end_test(is_short);
        let ahead = self.code.op(Op::Sub, [wanted, reached.into()]);
        let usable = self.code.op(Op::Sub, [capacity.into(), top.into()]);
        let (start, stride) = (self.code.get(reached), stride(&mut self.code, ahead, usable));
        self.code.update(reached, Op::Add, stride);
        let iteration = self.code.open_for(start, reached.into());
        if let Some(&counter) = node.instr.results.first() {
            let value = self.counter_at(node, iteration);
            self.rename(counter, value);
        }
        self.iteration(&node.blocks, saved, false);
        self.code.close();
        self.code.line = node.instr.line;
        let is_short = self.code.op(Op::Lt, [reached.into(), wanted]);
        self.code.open_if(is_short);
        self.code.update(top, Op::Add, int(1));
        let new = self.code.get(top);
        self.code.store(starts, &[new], reached.into());
        self.save_checkpoint(&state, new);
        self.code.close();
        self.code.close();

        if let Some(counter) = counter {
            let value = self.counter_at(node, wanted);
            self.code.set(counter, value);
        }
        self.code.extend(body);
        let start = self.code.load(starts, &[top.into()]);
        let is_spent = self.code.op(Op::Eq, [start, wanted]);
        let spent = self.code.convert(is_spent, Type::I32);
        self.code.update(top, Op::Sub, spent);
        self.code.close();
        Ok(())
    }

    fn counter_at(&mut self, node: &Node, iteration: Operand) -> Operand {
        let offset = self.code.convert(iteration, node.instr.results[0].ty);
        self.code.op(Op::Add, [self.name(node.instr.operands[0]), offset])
    }

    /// Gives their number, the array of the iteration at which each was taken, and the rest.
    fn allocate_checkpoints(
        &mut self,
        node: &Node,
        footprint: &Footprint,
        iterations: Operand,
    ) -> Result<(Reg, ArrayId, State)> {
        if let Some(&array) =
            footprint.copied.iter().find(|&&it| self.code.sizes(it).len() == MAX_AXES)
        {
            let name = &self.code.program[array].name;
            let message = format!("this loop's checkpoints of `{name}` would have too many axes");
            return refuse(node.instr.line, message, "give that array fewer axes");
        }
        let mut checkpoints = Checkpoints {
            count: self.code.register(Type::I32),
            arrays: Vec::new(),
            iterations: self.code.is_top_level.then(|| self.measure(node.id, None)),
            known_iterations: iterations.scalar().map(|count| count.get()),
        };
        let (count, assigned) = (checkpoints.count, node.assigned());
        let role = if self.code.is_top_level { Role::Scratch } else { Role::Private };
        let mut new = |code: &mut Code, name: &str, element, sizes: &[Operand]| {
            let sizes = [&[count.into()], sizes].concat();
            let array = code.array(format!("checkpoints of {name}"), role, element, &sizes);
            *checkpoints.arrays.push_mut(array)
        };
        let starts = new(&mut self.code, "a loop", Element::I32, &[]);
        let mut state = State { variables: Vec::new(), heights: Vec::new(), arrays: Vec::new() };
        for &variable in footprint.variables.iter().filter(|it| assigned.contains(it)) {
            let copies = new(&mut self.code, "a variable", Element::of(variable.ty), &[]);
            state.variables.push((self.variable(variable), copies));
        }
        for &array in &footprint.logged {
            state.heights.push((array, new(&mut self.code, "a log", Element::I32, &[])));
        }
        for &array in &footprint.copied {
            let (original, sizes) = (self.code.program[array].clone(), self.code.sizes(array));
            state
                .arrays
                .push((array, new(&mut self.code, &original.name, original.element, &sizes)));
        }
        self.checkpoints.push(checkpoints);
        Ok((count, starts, state))
    }

    fn save_checkpoint(&mut self, state: &State, at: Operand) {
        for &(variable, copies) in &state.variables {
            self.code.store(copies, &[at], variable.into());
        }
        for &(array, copies) in &state.heights {
            let height = self.height(array);
            self.code.store(copies, &[at], height.into());
        }
        state
            .arrays
            .iter()
            .for_each(|&(it, copies)| self.code.copy_rows((it, &[]), (copies, &[at])));
    }

    fn load_checkpoint(&mut self, state: &State, at: Operand) {
        for &(variable, copies) in &state.variables {
            let value = self.code.load(copies, &[at]);
            self.code.set(variable, value);
        }
        for &(array, copies) in &state.heights {
            let height = self.code.load(copies, &[at]);
            self.lower_log(array, height, true);
        }
        state
            .arrays
            .iter()
            .for_each(|&(it, copies)| self.code.copy_rows((copies, &[at]), (it, &[])));
    }

    /// Chooses how many checkpoints each loop has, now that only the arrays in `used` are left.
    /// Each top-level loop may take a `budget` of bytes, an `f32`.
    pub fn count_checkpoints(&mut self, used: &FxHashSet<ArrayId>, budget: Operand) {
        for mut checkpoints in std::mem::take(&mut self.checkpoints) {
            checkpoints.arrays.retain(|array| used.contains(array));
            self.code.in_prologue(|code| {
                let bytes =
                    checkpoints.arrays.iter().fold(Operand::constant(0f32), |sum, &array| {
                        let element = Operand::constant(code.program[array].element.size() as f32);
                        let bytes = code.sizes(array)[1..].iter().fold(element, |bytes, &size| {
                            let size = code.convert(size, Type::F32);
                            code.op(Op::Mul, [bytes, size])
                        });
                        code.op(Op::Add, [sum, bytes])
                    });
                let count = match checkpoints.iterations {
                    Some(iterations) => top_level_count(code, iterations.value, budget, bytes),
                    None => checkpoints.fix_count(code, bytes),
                };
                code.set(checkpoints.count, count);
            });
        }
    }
}

impl Checkpoints {
    /// For a loop in an item, of whose checkpoints each takes a constant number of `bytes`.
    fn fix_count(&self, code: &mut Code, bytes: Operand) -> Operand {
        let bytes = bytes.scalar().map_or(0, |bytes| bytes.get::<f32>() as u64);
        let count = (ITEM_BYTES / bytes.max(1)).clamp(*IN_ITEM.start(), *IN_ITEM.end());
        // The state, its adjoint and its copies need room too.
        let count = count.min((MAX_PRIVATE_BYTES / 2 / bytes.max(1)).max(2)) as i32;
        let count = self.known_iterations.map_or(count, |known| count.min(known.max(1)));
        for array in &self.arrays {
            code.program.arrays[array.0 as usize].sizes[0] = Size::Fixed(count as u32);
        }
        int(count)
    }
}

/// About the square root of twice the `iterations`, so that each runs at most twice more.
fn top_level_count(
    code: &mut Code,
    iterations: Operand,
    budget: Operand,
    bytes: Operand,
) -> Operand {
    let many = code.convert(iterations, Type::F32);
    let twice = code.op(Op::Add, [many, many]);
    let root = code.op(Op::Sqrt, [twice]);
    let (root, affordable) = (code.convert(root, Type::I32), code.op(Op::Div, [budget, bytes]));
    let bounds = [
        (Op::Add, int(1)),
        (Op::Max, int(AT_TOP_LEVEL)),
        (Op::Min, iterations),
        (Op::Min, code.convert(affordable, Type::I32)),
        (Op::Max, int(2)),
    ];
    bounds.into_iter().fold(root, |count, (op, bound)| code.op(op, [count, bound]))
}

/// How far to run before the next checkpoint, if the wanted iteration lies `ahead` by so many, and
/// so many checkpoints are `usable`, counting the latest.
fn stride(code: &mut Code, ahead: Operand, usable: Operand) -> Operand {
    let one = Operand::constant(1f32);
    let [length, s] = [ahead, usable].map(|count| code.convert(count, Type::F32));
    // `reach` is C(s + t, s), for the least `t` that makes it more than `ahead`.
    let [t, reach, before, two_before] =
        [0f32, 1.0, 0.0, 0.0].map(|it| code.variable(Operand::constant(it)));
    let has_spare = code.op(Op::Lt, [int(1), usable]);
    code.open_while();
    let is_short = code.op(Op::Le, [reach.into(), length]);
    let goes_on = code.op(Op::And, [has_spare, is_short]);
    code.end_test(goes_on);
    code.set(two_before, before.into());
    code.set(before, reach.into());
    code.update(t, Op::Add, one);
    let factor = code.op(Op::Add, [s, t.into()]);
    code.update(reach, Op::Mul, factor);
    code.update(reach, Op::Div, t.into());
    code.close();
    // What is left must be within the reach of one checkpoint fewer: C(s - 1 + t, t).
    let rest = code.op(Op::Sub, [reach.into(), before.into()]);
    let least = code.op(Op::Sub, [length, rest]);
    let least = code.op(Op::Add, [least, one]);
    let best = code.op(Op::Max, [least, two_before.into()]);
    let best = code.convert(best, Type::I32);
    let best = code.op(Op::Max, [best, int(1)]);
    let best = code.op(Op::Min, [best, ahead]);
    code.op(Op::Select, [has_spare, best, ahead])
}
