//! Writes a routine's steps, with its short inner loops unrolled.
//!
//! | Loop | Becomes |
//! |---|---|
//! | Constant bounds, little work | Itself. The driver's compiler unrolls it as it likes. |
//! | Counted, with a short, straight body | Strips of turns in groups, with no tests inside a group and no charge inside a strip. Then single turns for what is left. Reads may come from a [tray](super::tray). |
//! | Short, and with no branch but exits | Several turns for each charge. One that only computes, and outlasts those, [sprints](super::sprint). |
//! | Any other | Itself, with a charge for each turn. |

use gpuvm_asm::plan::{Label, Routine, Step, Value, Var};
use gpuvm_kernel::{Op, Scalar, Type};

use super::emitter::Emitter;
use super::layout::LONG_CODE;
use super::polling::BUDGET;
use super::repeats::repeats;
use super::sprint::Sprint;
use super::straight::{Straight, Written, is_straight, size_of_all};
use super::text::{Operand, label, ptx};
use super::tray::{self, Tray, Walk};

/// The most instructions that unrolling makes of a loop, and the most turns.
const UNROLLED_SIZE: u32 = 320;
const MOST_COPIES: u32 = 8;
/// Within a basic block, the driver's compiler shares every repeated value, and then spills them.
/// So in long code a poll ends each block after this many steps.
const LONGEST_BLOCK: u32 = 400;

/// A `for` loop with a straight body.
struct Counted<'a> {
    body: &'a [Step],
    counter: Var,
    bounds: [Value; 2],
    is_inclusive: bool,
    exit: Label,
}

impl<'a> Counted<'a> {
    /// `steps` are those between the head and the repeat.
    fn of(steps: &'a [Step], bounds: [Value; 2]) -> Option<Self> {
        let [body @ .., first, second, Step::Branch { to: exit, .. }] = steps else { return None };
        let (counter, is_inclusive) = match (first, second) {
            (Step::Compute { op: Op::Add, result, .. }, _) => (*result, false),
            (_, Step::Compute { op: Op::Add, result, .. }) => (*result, true),
            _ => return None,
        };
        let is_plain = |step: &Step| is_straight(step) && !step.writes().contains(&counter);
        let counted = Self { body, counter, bounds, is_inclusive, exit: *exit };
        (!counter.ty.is_wide() && body.iter().all(is_plain)).then_some(counted)
    }
}

impl Emitter<'_> {
    /// Gives what the caller is to charge for one pass through them.
    pub fn steps_of(&mut self, routine: &Routine) -> u32 {
        let (costs, is_long) = (self.costs(routine), routine.steps.len() > LONG_CODE);
        let repeats = if is_long { repeats(routine) } else { Default::default() };
        let (mut steps, mut unbroken) = (routine.steps.iter().enumerate(), 0);
        while let Some((at, step)) = steps.next() {
            unbroken = if may_branch(step) { 0 } else { unbroken + 1 };
            if is_long && unbroken == LONGEST_BLOCK {
                self.charge(std::mem::take(&mut unbroken));
                self.poll();
            }
            match step {
                Step::Head(head, bounds) if let Some(&cost) = costs.turns.get(head) => {
                    let Some((body, copies)) = unrollable(&routine.steps[at + 1..], self.company.0)
                    else {
                        self.head(*head);
                        continue;
                    };
                    self.unrolled(*head, bounds.as_deref(), body, copies, cost);
                    steps.nth(body.len());
                }
                Step::Repeat(head) if let Some(&cost) = costs.turns.get(head) => {
                    self.repeat(cost, &self.label(*head))
                }
                &Step::Compute { result, .. } if let Some(&holder) = repeats.get(&at) => {
                    self.compute(Op::Mov, self.register(result), &[holder.into()])
                }
                step => self.in_company(step, Self::step),
            }
        }
        costs.once
    }

    fn head(&mut self, head: Label) {
        self.step(&Step::Label(head));
        ptx!(self.text, ".pragma \"nounroll\"");
    }

    /// A whole loop, whose turns each have this cost.
    fn unrolled(
        &mut self,
        head: Label,
        bounds: Option<&[Value; 2]>,
        body: &[Step],
        mut copies: u32,
        cost: u32,
    ) {
        if let Some(counted) = bounds.and_then(|&bounds| Counted::of(body, bounds)) {
            self.groups(&counted, std::mem::replace(&mut copies, 1), cost, head);
        }
        self.head(head);
        (0..copies).flat_map(|_| body).for_each(|step| self.in_company(step, Self::step));
        // Fewer turns would save no test.
        if let Some(sprint) = Sprint::of(body).filter(|_| copies > 2 && self.company.0 == 1) {
            sprint.write(self, copies, cost);
        }
        self.repeat(cost * copies, &self.label(head));
    }

    /// Takes as many turns as it can in groups, and then goes on to `head` or to the loop's exit.
    fn groups(&mut self, counted: &Counted, copies: u32, cost: u32, head: Label) {
        let (unique, head, exit) = (self.unique(), self.label(head), self.label(counted.exit));
        let (counter, end) = (self.register(counted.counter), self.operand(counted.bounds[1]));
        let [left, strip, stop] = [Type::U32; 3].map(|ty| self.temporary(ty));
        let (group, _) = self.group(counted, copies, false);
        group.require_alignment(self, &head);
        // A loop of all 2^32 turns seems to have none, and so takes them singly.
        ptx!(self.text, "sub.u32 {left}, {end}, {counter}");
        ptx!(self.text, "add.u32 {left}, {left}, {}", u32::from(counted.is_inclusive));
        ptx!(self.text, "setp.lt.u32 %test, {left}, {copies}");
        ptx!(self.text, "@%test bra FEW{unique}");

        label!(self.text, "STRIP{unique}");
        ptx!(self.text, "and.b32 {strip}, {left}, {}", !(copies - 1));
        ptx!(
            self.text,
            "min.u32 {strip}, {strip}, {}",
            (BUDGET / cost + 1).next_multiple_of(tray::TURNS)
        );
        ptx!(self.text, "add.u32 {stop}, {counter}, {strip}");
        if self.tray != Tray::Missing {
            self.by_the_trayful(counted, copies, stop, unique);
        }
        label!(self.text, "GROUP{unique}");
        ptx!(self.text, ".pragma \"nounroll\"");
        self.text += &group.text;
        ptx!(self.text, "setp.ne.u32 %test, {counter}, {stop}");
        ptx!(self.text, "@%test bra GROUP{unique}");
        label!(self.text, "STRIPPED{unique}");
        ptx!(self.text, "mad.lo.s32 %ticks, {strip}, -{cost}, %ticks");
        self.poll();
        ptx!(self.text, "sub.u32 {left}, {left}, {strip}");
        ptx!(self.text, "setp.ge.u32 %test, {left}, {copies}");
        ptx!(self.text, "@%test bra STRIP{unique}");
        ptx!(self.text, "setp.eq.u32 %test, {left}, 0");
        ptx!(self.text, "@%test bra {exit}");

        label!(self.text, "FEW{unique}");
        let half = copies / 2;
        if half >= 4 {
            ptx!(self.text, "setp.lt.u32 %test, {left}, {half}");
            ptx!(self.text, "@%test bra {head}");
            let (group, _) = self.group(counted, half, false);
            group.require_alignment(self, &head);
            self.text += &group.text;
            ptx!(self.text, "setp.eq.u32 %test, {left}, {half}");
            ptx!(self.text, "@%test bra {exit}");
        }
    }

    /// If the loop walks through arrays, serves as much of a strip as it can from the tray.
    fn by_the_trayful(&mut self, counted: &Counted, copies: u32, stop: Operand, unique: u32) {
        let (group, walks) = self.group(counted, copies, true);
        if walks.is_empty() {
            return;
        }
        let (counter, refill) = (self.register(counted.counter), self.temporary(Type::U32));
        self.require_unison([counter, stop], &format!("GROUP{unique}"));
        let unless_left = |out: &mut Self, trayfuls: u32, otherwise: &str| {
            ptx!(out.text, "sub.u32 %word, {stop}, {counter}");
            ptx!(out.text, "setp.lt.u32 %test, %word, {}", trayfuls * tray::TURNS);
            ptx!(out.text, "@%test bra {otherwise}{unique}");
        };
        unless_left(self, 1, "GROUP");
        let in_hand = self.hands_for(&walks);
        self.fetch(&walks, &in_hand, counter, 0);
        label!(self.text, "FILL{unique}");
        self.fill_tray(&walks, &in_hand);
        ptx!(self.text, "add.u32 {refill}, {counter}, {}", tray::TURNS);
        // The next trayful is on its way while this one is served.
        unless_left(self, 2, "SERVE");
        self.fetch(&walks, &in_hand, counter, tray::TURNS);
        label!(self.text, "SERVE{unique}");
        ptx!(self.text, ".pragma \"nounroll\"");
        self.text += &group.text;
        for Walk { cursor, bytes_a_turn, .. } in walks {
            ptx!(self.text, "add.u32 {cursor}, {cursor}, {}", copies * bytes_a_turn);
        }
        ptx!(self.text, "setp.ne.u32 %test, {counter}, {refill}");
        ptx!(self.text, "@%test bra SERVE{unique}");
        ptx!(self.text, "setp.eq.u32 %test, {counter}, {stop}");
        ptx!(self.text, "@%test bra STRIPPED{unique}");
        unless_left(self, 1, "GROUP");
        ptx!(self.text, "bra FILL{unique}");
    }

    /// Some turns in a row, from a counter that is a multiple of them away from its start, and the
    /// walks that they take from the tray.
    fn group(&mut self, counted: &Counted, turns: u32, uses_tray: bool) -> (Written, Vec<Walk>) {
        let (counter, mut straight) = (self.register(counted.counter), Straight::begin(self));
        let zeros = match counted.bounds[0] {
            Value::Const(Scalar { bits: start, .. }) => (start as u32 | turns).trailing_zeros(),
            _ => 0,
        };
        straight.count_with(self, counter, zeros);
        for _ in 0..turns {
            for step in counted.body {
                self.in_company(step, |out, step| straight.step(out, step));
            }
            straight.set(self, counter, counter, 1);
        }
        let walks = if uses_tray { straight.walks(self, turns) } else { Vec::new() };
        (straight.end(self, &walks, turns), walks)
    }
}

/// The body of the loop that `steps` begin, and how often to write it, if that is more than once.
fn unrollable(steps: &[Step], items: u32) -> Option<(&[Step], u32)> {
    let can_be_copied = |step: &&Step| {
        is_straight(step)
            || matches!(step, Step::Branch { .. } | Step::Check { .. } | Step::Assert { .. })
    };
    let (body, after) = steps.split_at(steps.iter().take_while(can_be_copied).count());
    let copies = (UNROLLED_SIZE / items / size_of_all(body).max(1)).min(MOST_COPIES);
    (matches!(after, [Step::Repeat(_), ..]) && copies > 1).then(|| (body, 1 << copies.ilog2()))
}

fn may_branch(step: &Step) -> bool {
    !is_straight(step) || matches!(step, Step::Compute { op: Op::Sqrt | Op::Div, .. })
}
