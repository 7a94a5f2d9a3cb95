//! Constant folding, and identities that hold bit for bit.
//!
//! A float rule must hold for both zeros, both infinities and NaN, so `x + 0.0`, `x * 0.0` and
//! `x - x` stay as they are. Each rule leads to a simpler form, so the recursion is shallow.

use gpuvm_kernel::{Op, Scalar, Type};
use smallvec::SmallVec;

use super::values::{ValueKey, ValueNumbering};
use crate::program::Operand::{self, Const};

impl ValueNumbering {
    /// The result of the operation `op`, which is a `ty`, by the fewest new instructions.
    pub fn compute(&mut self, op: Op, ty: Type, operands: &[Operand]) -> Operand {
        if operands.iter().all(|operand| operand.scalar().is_some()) {
            let constants: SmallVec<[Scalar; 3]> =
                operands.iter().filter_map(|operand| operand.scalar()).collect();
            if let Some(result) = op.evaluate(&constants) {
                return result.into();
            }
        }
        let mut key = ValueKey::new(op, operands);
        let rank = |operand: Operand| operand.reg().map_or(u32::MAX, |reg| reg.index);
        if op.commutes() && rank(operands[0]) > rank(operands[1]) {
            key.operands.swap(0, 1);
        }
        let simpler = match key.operands[..] {
            [a] => self.unary(op, ty, a),
            [a, Const(b)] => self.with_constant(op, a, b),
            [a, b] if a == b => self.with_itself(op, ty, a),
            [a, b] => self.binary(op, ty, a, b),
            [condition, a, b] if op == Op::Select => self.select(ty, condition, a, b),
            [a, b, c] => self.fused(ty, a, b, c),
            _ => None,
        };
        simpler.unwrap_or_else(|| self.number(key, ty))
    }

    fn unary(&mut self, op: Op, ty: Type, a: Operand) -> Option<Operand> {
        use Op::*;
        if op == Mov {
            return Some(a);
        }
        let (inner, operands) = self.definition(a)?;
        let (x, y) = (*operands.first()?, *operands.last()?);
        let (from, via) = (x.ty()?, a.ty()?);
        Some(match (op, inner) {
            (Neg, Neg) | (Not, Not) => x,
            (Abs, Abs) | (Floor | Ceil | Trunc | Round, Floor | Ceil | Trunc | Round) => a,
            (Abs, Neg) => self.compute(Abs, ty, &[x]),
            (Not, Eq) => self.compute(Ne, ty, &[x, y]),
            (Not, Ne) => self.compute(Eq, ty, &[x, y]),
            (Not, Lt) if from.is_integer() => self.compute(Le, ty, &[y, x]),
            (Not, Le) if from.is_integer() => self.compute(Lt, ty, &[y, x]),
            (ToI32 | ToU32 | ToI64 | ToU64, ToI32 | ToU32 | ToI64 | ToU64)
                if from == ty && via.is_wide() >= ty.is_wide() =>
            {
                x
            }
            (ToF32, ToF64) if from == ty => x,
            _ => return None,
        })
    }

    fn with_constant(&mut self, op: Op, a: Operand, b: Scalar) -> Option<Operand> {
        use Op::*;
        let ty = b.ty;
        let is = |value: i128| b == Scalar::from_integer(ty, value);
        let constant = |value: i128| Const(Scalar::from_integer(ty, value));
        let shift = b.as_integer().filter(|&b| b > 0 && b & (b - 1) == 0).map(i128::ilog2);
        Some(match (op, shift) {
            (Add | Min | Max | And | Or | Xor, _) if op.identity(ty) == Some(b) => a,
            (Mul, _) if is(1) => a,
            (Shl | Shr, _) if is(0) => a,
            (Mul | And, _) if is(0) && !ty.is_float() => b.into(),
            (Or, _) if is(-1) => b.into(),
            (Mul, _) if is(-1) => self.compute(Neg, ty, &[a]),
            (Xor, _) if is(-1) => self.compute(Not, ty, &[a]),
            (Eq | Ne, _) if ty == Type::Bool && (op == Eq) == b.get::<bool>() => a,
            (Eq | Ne, _) if ty == Type::Bool => self.compute(Not, ty, &[a]),
            (Sub, _) => self.compute(Add, ty, &[a, Neg.evaluate(&[b])?.into()]),
            (Div | FastDiv, _) => self.compute(Mul, ty, &[a, exact_reciprocal(b)?.into()]),
            (FloorDiv, Some(shift)) => self.compute(Shr, ty, &[a, constant(shift.into())]),
            (Mod, Some(shift)) => self.compute(And, ty, &[a, constant((1 << shift) - 1)]),
            (Mul, _) if let Some([x]) = self.operands_of(Neg, a) => {
                self.compute(Mul, ty, &[x, Neg.evaluate(&[b])?.into()])
            }
            (Add, _) if let Some([x]) = self.operands_of(Neg, a) => {
                self.compute(Sub, ty, &[b.into(), x])
            }
            _ if associates(op, ty) => {
                let [x, inner] = self.operands_of(op, a)?;
                self.compute(op, ty, &[x, op.evaluate(&[inner.scalar()?, b])?.into()])
            }
            _ => return None,
        })
    }

    fn with_itself(&mut self, op: Op, ty: Type, a: Operand) -> Option<Operand> {
        use Op::*;
        let is_exact = !a.ty()?.is_float();
        Some(match op {
            Min | Max | Fmin | Fmax | And | Or => a,
            Sub | Xor | Ne if is_exact => Scalar::zero(ty).into(),
            Eq | Le if is_exact => Operand::constant(true),
            Lt => Operand::constant(false),
            Mul => {
                let [x] = self.operands_of(Neg, a).or_else(|| self.operands_of(Abs, a))?;
                self.compute(Mul, ty, &[x, x])
            }
            _ => return None,
        })
    }

    fn binary(&mut self, op: Op, ty: Type, a: Operand, b: Operand) -> Option<Operand> {
        use Op::*;
        if !matches!(op, Add | Sub) {
            return None;
        }
        Some(match (op, self.operands_of(Neg, a), self.operands_of(Neg, b)) {
            (Add, _, Some([y])) => self.compute(Sub, ty, &[a, y]),
            (Add, Some([x]), _) => self.compute(Sub, ty, &[b, x]),
            (Sub, _, Some([y])) => self.compute(Add, ty, &[a, y]),
            (Sub, ..) if ty.is_integer() && a == Scalar::zero(ty).into() => {
                self.compute(Neg, ty, &[b])
            }
            _ => return None,
        })
    }

    fn select(&mut self, ty: Type, condition: Operand, a: Operand, b: Operand) -> Option<Operand> {
        if let Const(condition) = condition {
            return Some(if condition.get() { a } else { b });
        }
        if let Some([opposite]) = self.operands_of(Op::Not, condition) {
            return Some(self.compute(Op::Select, ty, &[opposite, b, a]));
        }
        let (yes, no) = (Operand::constant(true), Operand::constant(false));
        Some(match ty {
            _ if a == b => a,
            Type::Bool if b == no || b == condition => self.compute(Op::And, ty, &[condition, a]),
            Type::Bool if a == yes || a == condition => self.compute(Op::Or, ty, &[condition, b]),
            Type::Bool if (a, b) == (no, yes) => self.compute(Op::Not, ty, &[condition]),
            Type::Bool if self.are_opposite(condition, b) => self.compute(Op::Or, ty, &[a, b]),
            Type::Bool if self.are_opposite(condition, a) => self.compute(Op::And, ty, &[a, b]),
            _ => return None,
        })
    }

    /// Whether these are two comparisons of which exactly one holds.
    fn are_opposite(&self, a: Operand, b: Operand) -> bool {
        use Op::*;
        match (self.definition(a), self.definition(b)) {
            (Some((Eq, a)), Some((Ne, b))) | (Some((Ne, a)), Some((Eq, b))) => a == b,
            (Some((Lt, &[x, y])), Some((Le, b))) | (Some((Le, &[x, y])), Some((Lt, b))) => {
                b == [y, x] && x.ty().is_some_and(Type::is_integer)
            }
            _ => false,
        }
    }

    fn fused(&mut self, ty: Type, a: Operand, b: Operand, c: Operand) -> Option<Operand> {
        if c.scalar().is_some() && c.scalar() == Op::Add.identity(ty) {
            return Some(self.compute(Op::Mul, ty, &[a, b]));
        }
        let factor = b.scalar()?;
        let is_free = ty.is_integer() && (factor.bits == 0 || a.scalar().is_some());
        (is_free || factor == Scalar::from_integer(ty, 1)).then(|| {
            let product = self.compute(Op::Mul, ty, &[a, b]);
            self.compute(Op::Add, ty, &[product, c])
        })
    }
}

/// Whether a chain of `op`s gives the same bits in any order.
pub fn associates(op: Op, ty: Type) -> bool {
    use Op::*;
    matches!(op, Min | Max | And | Or | Xor) || (matches!(op, Add | Mul) && ty.is_integer())
}

/// `1 / divisor`, if both are normal powers of two.
fn exact_reciprocal(divisor: Scalar) -> Option<Scalar> {
    let reciprocal = Op::Div.evaluate(&[Scalar::from_integer(divisor.ty, 1), divisor])?;
    let is_power = |value: Scalar| match value.ty {
        Type::F32 => value.get::<f32>().is_normal() && value.bits.trailing_zeros() >= 23,
        _ => value.get::<f64>().is_normal() && value.bits.trailing_zeros() >= 52,
    };
    (is_power(divisor) && is_power(reciprocal)).then_some(reciprocal)
}
