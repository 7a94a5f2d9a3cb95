//! The dependence test: proves that no two items of a stage reach one element by one access.
//!
//! Suppose that two items do. Their indices are then equal, and so are all values from outside the
//! stage; call such values *common*. The proof derives more common values until all the stage's
//! counters are among them, which makes the two items one:
//!
//! | If this is common | and | then so is |
//! |---|---|---|
//! | `c * a + b` | `b` is common, and `c` is not 0 | `a` |
//! | `g * a + b` | `b` takes fewer than `g` consecutive values | `a`, and `b` |
//! | `a % m` | `a // m` is common, or `a` takes at most `m` consecutive values | `a` |
//! | `a ^ b` | `b` is common | `a` |
//! | `j` | it is in `t * n // k..(t + 1) * n // k` | `t` |
//! | `a - b` | the access is under `if a == b` | |
//!
//! Indices are [polynomials](Polynomial), so `g` may be a width that is known only at run time.
//! Ranges come from loop bounds, conditions and assertions, by Fourier-Motzkin elimination.
//!
//! Index arithmetic is assumed not to wrap. Of values from outside the stage it is assumed that a
//! stride or a divisor is positive, that a dividend is not negative, and that the `d` of a mask
//! `d - 1` is a power of two.

use gpuvm_kernel::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::polynomial::{Polynomial, Symbol};
use super::trace::{Access, StageTrace};
use super::values::{NodeId, NodeKind, ValueGraph};

/// How many eliminations one proof may try, and how often it may apply all its rules.
const MAX_STEPS: usize = 2000;
const MAX_ROUNDS: usize = 64;

/// What a polynomial's variable stands for. Each depends only on those with lower numbers.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Definition {
    /// A value that is not arithmetic.
    Node(NodeId),
    /// How many iterations of its loop came before, for a counter or an induction variable.
    Iteration(NodeId),
    /// An element of an array that all items see alike.
    Load(NodeId, Vec<Polynomial>),
    Operation(Op, [Polynomial; 2]),
    PowerOfTwo(Polynomial),
}

struct Proof<'a> {
    values: &'a ValueGraph,
    polynomials: FxHashMap<NodeId, Polynomial>,
    definitions: Vec<Definition>,
    symbols: FxHashMap<Definition, Symbol>,
    /// For each symbol, whether it is from outside the stage, and whether it is common.
    is_outer: Vec<bool>,
    is_common: Vec<bool>,
    /// Polynomials that are at least 0.
    facts: Vec<Polynomial>,
    /// Polynomials that are common.
    equal: Vec<Polynomial>,
    /// Pairs of a loop's counter, and the number of the part of a range that the loop covers.
    partitions: Vec<[Polynomial; 2]>,
    /// Pairs that have no bit in common.
    disjoint_bits: Vec<[Polynomial; 2]>,
    steps: usize,
}

/// Whether each element that `access` reaches belongs to one item.
pub fn is_own(values: &ValueGraph, stage: &StageTrace, access: &Access) -> bool {
    if stage.counters.iter().all(|counter| access.indices.contains(counter)) {
        return true;
    }
    if !stage.arguments.is_empty() {
        return is_chosen_by_caller(values, stage, access);
    }
    let (polynomials, definitions, symbols, is_outer, is_common, facts, equal) = Default::default();
    let steps = MAX_STEPS;
    let mut proof = Proof {
        values,
        polynomials,
        definitions,
        symbols,
        is_outer,
        is_common,
        facts,
        equal,
        partitions: Vec::new(),
        disjoint_bits: Vec::new(),
        steps,
    };
    let counters: Vec<_> = stage.counters.iter().map(|&it| proof.polynomial(it)).collect();
    for &condition in stage.assumptions.iter().chain([&access.guard]) {
        proof.assume(condition, true);
    }
    for &index in &access.indices {
        let index = proof.polynomial(index);
        proof.equal.push(index);
    }
    proof.steps = MAX_STEPS;
    for _ in 0..MAX_ROUNDS {
        if !proof.derive() && !counters.iter().any(|counter| proof.pin(counter)) {
            break;
        }
    }
    counters.iter().all(|counter| proof.is_common(counter))
}

/// Whether the body of an `extern fn` works out the element from an integer argument, with no load
/// on the way. Only its caller knows whether that is the item's own.
fn is_chosen_by_caller(values: &ValueGraph, stage: &StageTrace, access: &Access) -> bool {
    let (mut pending, mut seen) = (access.indices.to_vec(), FxHashSet::default());
    while let Some(id) = pending.pop() {
        if values[id].ty.is_integer()
            && seen.insert(id)
            && !matches!(values[id].kind, NodeKind::Load(_))
        {
            pending.extend(&values[id].args);
        }
    }
    stage.arguments.iter().any(|argument| seen.contains(argument))
}

/// From values to polynomials and facts.
impl Proof<'_> {
    fn symbol(&mut self, definition: Definition) -> Polynomial {
        if let Some(&symbol) = self.symbols.get(&definition) {
            return Polynomial::symbol(symbol);
        }
        let is_outer = match &definition {
            Definition::Node(id) | Definition::Iteration(id) => !self.values[*id].varies,
            _ => operands(&definition).iter().all(|operand| self.is_outer(operand)),
        };
        self.symbols.insert(definition.clone(), self.definitions.len());
        self.definitions.push(definition);
        self.is_outer.push(is_outer);
        self.is_common.push(is_outer);
        Polynomial::symbol(self.definitions.len() - 1)
    }

    /// Notes that `low + gap <= high`.
    fn order(&mut self, low: &Polynomial, gap: i128, high: &Polynomial) {
        let fact = high.sub(low).and_then(|it| it.offset(-gap));
        if let Some(fact) = fact.filter(|it| it.as_constant().is_none() && !self.facts.contains(it))
        {
            self.facts.push(fact);
        }
    }

    fn polynomial(&mut self, id: NodeId) -> Polynomial {
        if let Some(known) = self.polynomials.get(&id) {
            return known.clone();
        }
        let polynomial = self.arithmetic(id).unwrap_or_else(|| self.symbol(Definition::Node(id)));
        self.polynomials.insert(id, polynomial.clone());
        polynomial
    }

    fn arithmetic(&mut self, id: NodeId) -> Option<Polynomial> {
        let (values, zero) = (self.values, Polynomial::default());
        let node = &values[id];
        let are_integers = node.args.iter().all(|&arg| values[arg].ty.is_integer());
        if !are_integers || !node.ty.is_integer() || matches!(node.kind, NodeKind::Opaque(_)) {
            return None;
        }
        let args: Vec<_> = node.args.iter().map(|&arg| self.polynomial(arg)).collect();
        match (node.kind, &args[..]) {
            (NodeKind::Constant(value), _) => value.as_integer().map(Polynomial::constant),
            (NodeKind::Size(..), _) => {
                let size = self.symbol(Definition::Node(id));
                self.order(&zero, 0, &size);
                Some(size)
            }
            // A private array varies though its indices do not.
            (NodeKind::Load(_), _) if node.args.iter().any(|&arg| values[arg].varies) => {
                Some(self.symbol(Definition::Load(id, args)))
            }
            (NodeKind::Counter { is_inclusive, .. }, [start, end]) => {
                let iteration = self.symbol(Definition::Iteration(id));
                let (counter, gap) = (start.add(&iteration)?, i128::from(!is_inclusive));
                self.order(&zero, 0, &iteration);
                self.order(&counter, gap, end);
                self.order(start, gap, end);
                if let Some(part) = self.part_between(start, end).filter(|_| !is_inclusive) {
                    self.partitions.push([counter.clone(), part]);
                }
                Some(counter)
            }
            (NodeKind::Carried(_), [first]) if node.varies => {
                let &(step, counter) = values.inductions.get(&id)?;
                counter.map(|counter| self.polynomial(counter));
                let iteration = self.symbol(Definition::Iteration(counter.unwrap_or(id)));
                self.order(&zero, 0, &iteration);
                first.add(&self.polynomial(step).mul(&iteration)?)
            }
            (NodeKind::Operation(Op::ToI32 | Op::ToU32 | Op::ToI64 | Op::ToU64), [a]) => {
                Some(a.clone())
            }
            (NodeKind::Operation(Op::Neg), [a]) => a.scale(-1),
            (NodeKind::Operation(Op::Not), [a]) => a.scale(-1)?.offset(-1),
            (NodeKind::Operation(Op::Fma), [a, b, c]) => a.mul(b)?.add(c),
            (NodeKind::Operation(op), [a, b]) => self.binary(op, a, b),
            _ => None,
        }
    }

    /// The `t` for which `start..end` is `t * n // k..(t + 1) * n // k`.
    fn part_between(&self, start: &Polynomial, end: &Polynomial) -> Option<Polynomial> {
        let [[low, divisor], [high, other]] = [self.quotient(start)?, self.quotient(end)?];
        let part = low.symbols().find(|&symbol| !self.is_outer[symbol])?;
        let step = high.sub(low)?;
        let rest = low.sub(&step.mul(&Polynomial::symbol(part))?)?;
        (divisor == other && [divisor, &step, &rest].iter().all(|it| self.is_outer(it)))
            .then(|| Polynomial::symbol(part))
    }

    /// The dividend and the divisor, if `value` is a quotient.
    fn quotient(&self, value: &Polynomial) -> Option<&[Polynomial; 2]> {
        let symbol = value.symbols().next().filter(|&it| *value == Polynomial::symbol(it))?;
        let Definition::Operation(Op::FloorDiv, operands) = &self.definitions[symbol] else {
            return None;
        };
        Some(operands)
    }

    fn binary(&mut self, op: Op, a: &Polynomial, b: &Polynomial) -> Option<Polynomial> {
        match op {
            Op::Add => a.add(b),
            Op::Sub => a.sub(b),
            Op::Mul => a.mul(b),
            Op::Shl => a.mul(&self.power_of_two(b)?),
            Op::Pow if a.as_constant() == Some(2) => self.power_of_two(b),
            Op::Shr => {
                let divisor = self.power_of_two(b)?;
                self.binary(Op::FloorDiv, a, &divisor)
            }
            Op::FloorDiv | Op::Mod if b.leading_sign() > 0 => {
                let [quotient, remainder] = [Op::FloorDiv, Op::Mod]
                    .map(|op| self.symbol(Definition::Operation(op, [a.clone(), b.clone()])));
                let (zero, multiple) = (Polynomial::default(), quotient.mul(b)?);
                self.order(&zero, 1, b);
                self.order(&zero, 0, &remainder);
                self.order(&remainder, 1, b);
                self.order(&multiple, 0, a);
                self.order(a, 1, &multiple.add(b)?);
                if self.is_outer(a) || self.is_at_least_zero(a) {
                    self.order(&zero, 0, &quotient);
                    self.order(&quotient, 0, a);
                }
                Some(if op == Op::Mod { remainder } else { quotient })
            }
            Op::And => [(a, b), (b, a)].into_iter().find_map(|(bits, mask)| {
                let (low, high) = (mask.offset(1)?, mask.scale(-1)?);
                let is_mask = self.is_outer(mask) && mask.constant_term() == -1 && is_stride(&low);
                if is_mask || self.is_power_of_two(&low) {
                    return self.binary(Op::Mod, bits, &low);
                }
                self.is_power_of_two(&high).then_some(())?;
                self.binary(Op::FloorDiv, bits, &high)?.mul(&high)
            }),
            Op::Or if self.disjoint_bits.iter().any(|it| it.contains(a) && it.contains(b)) => {
                a.add(b)
            }
            Op::Or => [(a, b), (b, a)].into_iter().find_map(|(high, low)| {
                let varying = high.symbols().find(|&symbol| !self.is_outer[symbol]);
                let unit = high.coefficient(varying?).filter(|it| self.is_power_of_two(it))?;
                high.divide(&unit)?;
                let room = unit.sub(low)?.offset(-1)?;
                (self.is_at_least_zero(low) && self.is_at_least_zero(&room)).then(|| a.add(b))?
            }),
            Op::Min | Op::Max if self.is_at_least_zero(&b.sub(a)?) => {
                Some(if op == Op::Min { a } else { b }.clone())
            }
            Op::Min | Op::Max if self.is_at_least_zero(&a.sub(b)?) => {
                Some(if op == Op::Min { b } else { a }.clone())
            }
            Op::Min | Op::Max | Op::Xor => {
                let result = self.symbol(Definition::Operation(op, [a.clone(), b.clone()]));
                if self.is_at_least_zero(a) && self.is_at_least_zero(b) {
                    self.order(&Polynomial::default(), 0, &result);
                }
                for operand in [a, b] {
                    match op {
                        Op::Min => self.order(&result, 0, operand),
                        Op::Max => self.order(operand, 0, &result),
                        _ => {}
                    }
                }
                Some(result)
            }
            _ => None,
        }
    }

    fn power_of_two(&mut self, exponent: &Polynomial) -> Option<Polynomial> {
        // `2 ** (s + 1)` is written as twice `2 ** s`, so that the two can be compared.
        let whole = exponent.constant_term().max(0);
        let (factor, rest) = (2i128.checked_pow(whole.try_into().ok()?)?, exponent.offset(-whole)?);
        if rest == Polynomial::default() {
            return Some(Polynomial::constant(factor));
        }
        let power = self.symbol(Definition::PowerOfTwo(rest));
        self.order(&Polynomial::default(), 1, &power);
        power.scale(factor)
    }

    fn is_power_of_two(&self, value: &Polynomial) -> bool {
        let is_power =
            |&symbol: &Symbol| matches!(self.definitions[symbol], Definition::PowerOfTwo(_));
        let factor = match value.symbols().next().filter(is_power) {
            Some(power) => value.divide(&Polynomial::symbol(power)).and_then(|it| it.as_constant()),
            None => value.as_constant(),
        };
        factor.is_some_and(|factor| factor > 0 && factor.count_ones() == 1)
    }

    /// Notes what `left == right` says, if it is `a & b == 0`.
    fn note_disjoint_bits(&mut self, left: NodeId, right: NodeId) {
        let (node, is_zero) =
            (&self.values[left], self.values.scalar(right).is_some_and(|it| it.bits == 0));
        if let (NodeKind::Operation(Op::And), &[a, b], true) = (node.kind, &node.args[..], is_zero)
        {
            let pair = [self.polynomial(a), self.polynomial(b)];
            self.disjoint_bits.push(pair);
        }
    }

    /// Notes what follows from `condition` being `truth`.
    fn assume(&mut self, condition: NodeId, truth: bool) {
        let node = &self.values[condition];
        let Some(steps) = self.steps.checked_sub(1) else { return };
        self.steps = steps;
        match (node.kind, &node.args[..], truth) {
            (NodeKind::Operation(Op::Not), &[a], _) => self.assume(a, !truth),
            (NodeKind::Operation(Op::And), &[a, b], true)
            | (NodeKind::Operation(Op::Or), &[a, b], false) => {
                self.assume(a, truth);
                self.assume(b, truth);
            }
            (NodeKind::Operation(op), &[a, b], _) if self.values[a].ty.is_integer() => {
                if matches!((op, truth), (Op::Eq, true) | (Op::Ne, false)) {
                    self.note_disjoint_bits(a, b);
                    self.note_disjoint_bits(b, a);
                }
                let (a, b) = (self.polynomial(a), self.polynomial(b));
                match (op, truth) {
                    (Op::Lt | Op::Le, true) => self.order(&a, (op == Op::Lt).into(), &b),
                    (Op::Lt | Op::Le, false) => self.order(&b, (op == Op::Le).into(), &a),
                    (Op::Eq, true) | (Op::Ne, false) => {
                        self.order(&a, 0, &b);
                        self.order(&b, 0, &a);
                        self.equal.extend(a.sub(&b));
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }
}

fn operands(definition: &Definition) -> &[Polynomial] {
    match definition {
        Definition::Node(_) | Definition::Iteration(_) => &[],
        Definition::Load(_, indices) => indices,
        Definition::Operation(_, operands) => operands,
        Definition::PowerOfTwo(exponent) => std::slice::from_ref(exponent),
    }
}

/// The proof itself.
impl Proof<'_> {
    fn is_outer(&self, value: &Polynomial) -> bool {
        value.symbols().all(|symbol| self.is_outer[symbol])
    }

    fn is_common(&self, value: &Polynomial) -> bool {
        value.symbols().all(|symbol| self.is_common[symbol])
    }

    /// Notes that `value` is common, and says whether that is news.
    fn learn(&mut self, value: &Polynomial) -> bool {
        let rest = value.terms_with(|symbol| !self.is_common[symbol]);
        let is_new = rest != Polynomial::default()
            && !self.equal.contains(&rest)
            && self.equal.len() < MAX_STEPS / 8;
        self.equal.extend(is_new.then_some(rest));
        is_new
    }

    /// Makes `value` common if the facts leave it just one value, as `if i < 1` does.
    fn pin(&mut self, value: &Polynomial) -> bool {
        !self.is_common(value)
            && self.spans_at_most(value, &Polynomial::constant(1))
            && self.learn(value)
    }

    /// Applies each rule once, and says whether any gave something new.
    fn derive(&mut self) -> bool {
        let mut has_news = false;
        for position in 0..self.equal.len() {
            let rest = self.equal[position].terms_with(|symbol| !self.is_common[symbol]);
            has_news |= self.split(&rest).is_some();
            has_news |= self.expand_dividend(&rest).is_some_and(|it| self.learn(&it));
            for [counter, part] in self.partitions.clone() {
                let is_counter = counter.terms_with(|symbol| !self.is_common[symbol]) == rest;
                has_news |= is_counter && self.learn(&part);
            }
        }
        for symbol in 0..self.definitions.len() {
            let definition = self.definitions[symbol].clone();
            if !self.is_common[symbol] {
                let operands = operands(&definition);
                let follows = !operands.is_empty() && operands.iter().all(|it| self.is_common(it));
                self.is_common[symbol] = follows;
                has_news |= follows;
            } else if let Definition::Operation(op, [a, b]) = &definition {
                has_news |= match op {
                    Op::Xor => {
                        (self.is_common(b) && self.learn(a)) || (self.is_common(a) && self.learn(b))
                    }
                    // The quotient's symbol is made just before the remainder's.
                    Op::Mod if self.is_common(b) && !self.is_common(a) => {
                        (self.is_common[symbol - 1] || self.spans_at_most(a, b)) && self.learn(a)
                    }
                    _ => false,
                };
            }
        }
        has_news
    }

    /// `value` with `a // m * m + a % m` for `a`, if it has both `a` and one of those parts.
    fn expand_dividend(&self, value: &Polynomial) -> Option<Polynomial> {
        value.symbols().find_map(|symbol| {
            let Definition::Operation(op @ (Op::FloorDiv | Op::Mod), [a, m]) =
                &self.definitions[symbol]
            else {
                return None;
            };
            let quotient = symbol - usize::from(*op == Op::Mod);
            let parts =
                Polynomial::symbol(quotient).mul(m)?.add(&Polynomial::symbol(quotient + 1))?;
            let inner = a.symbols().filter(|&it| !self.is_common[it]).max()?;
            let factor = value.coefficient(inner)?.divide(&a.coefficient(inner)?)?;
            value.add(&factor.mul(&parts.sub(a)?)?)
        })
    }

    /// Derives what it can from `value`, which is common though none of its terms is known to be.
    fn split(&mut self, value: &Polynomial) -> Option<()> {
        let mut symbols: Vec<Symbol> = value.symbols().filter(|&it| !self.is_common[it]).collect();
        symbols.sort();
        symbols.dedup();
        let stride = |&symbol: &Symbol| value.coefficient(symbol).filter(|it| self.is_outer(it));
        let strides: Vec<Polynomial> = symbols.iter().map(stride).collect::<Option<_>>()?;
        if let [symbol] = symbols[..] {
            self.is_common[symbol] = true;
            return Some(());
        }
        for stride in &strides {
            let radix = stride.scale(stride.leading_sign())?;
            let is_low = |symbol| {
                let position = symbols.iter().position(|&it| it == symbol);
                position.is_some_and(|position| strides[position].divide(&radix).is_none())
            };
            let low = value.terms_with(is_low);
            let high = value.sub(&low)?.divide(&radix)?;
            if low == Polynomial::default() || self.spans_at_most(&low, &radix) {
                let news = [self.learn(&low), self.learn(&high)];
                if news.contains(&true) {
                    return Some(());
                }
            }
        }
        None
    }

    /// Whether `value`, for both items, lies in one run of `count` consecutive integers.
    fn spans_at_most(&mut self, value: &Polynomial, count: &Polynomial) -> bool {
        self.has_lower_bound(value, true, &|proof, least| {
            let room = least.add(count).and_then(|end| end.sub(value)?.offset(-1));
            proof.is_common(least) && room.is_some_and(|room| proof.is_at_least_zero(&room))
        })
    }

    fn is_at_least_zero(&mut self, value: &Polynomial) -> bool {
        self.has_lower_bound(value, false, &|_, least| {
            least.as_constant().is_some_and(|it| it >= 0)
        })
    }

    /// Whether `accepts` holds for `value`, or for some lower bound that the facts give it. Each
    /// step replaces the highest symbol by a bound, leaving common ones if `keeps_common`.
    fn has_lower_bound(
        &mut self,
        value: &Polynomial,
        keeps_common: bool,
        accepts: &dyn Fn(&mut Self, &Polynomial) -> bool,
    ) -> bool {
        if accepts(self, value) {
            return true;
        }
        let highest = value.symbols().filter(|&it| !(keeps_common && self.is_common[it])).max();
        let Some((symbol, coefficient)) = highest.and_then(|it| Some((it, value.coefficient(it)?)))
        else {
            return false;
        };
        (0..self.facts.len()).any(|position| {
            let fact = &self.facts[position];
            if fact.symbols().max() != Some(symbol) || self.steps == 0 {
                return false;
            }
            self.steps -= 1;
            let bound = fact.coefficient(symbol).and_then(|own| {
                let factor = coefficient.divide(&own)?;
                Some((value.sub(&factor.mul(fact)?)?, factor))
            });
            bound.is_some_and(|(bound, factor)| {
                (self.is_at_least_zero(&factor) || (self.is_outer(&factor) && is_stride(&factor)))
                    && self.has_lower_bound(&bound, keeps_common, accepts)
            })
        })
    }
}

/// Whether `value` looks like a stride, which is taken to be positive.
fn is_stride(value: &Polynomial) -> bool {
    value.leading_sign() > 0 && value.constant_term() >= 0 && value.as_constant().is_none()
}
