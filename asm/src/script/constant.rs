//! Literals, and arithmetic on them, before they have a type.
//!
//! `2147483647 + 1` wraps as an `i32` and does not as an `i64`, and `0.1 * 3` rounds differently
//! in each float type. So a constant is worked out in every type that it might take.

use gpuvm_kernel::{Op, Scalar, Type};
use smallvec::SmallVec;

use super::arithmetic::Rule;
use super::compiler::Compiler;
use super::overflow::Ideal;
use crate::program::Operand;

#[derive(Clone, Copy, Default)]
pub struct Constant {
    /// The bits in each type, unless a literal in it does not fit that type.
    bits: [Option<u64>; Type::ALL.len()],
    pub ideal: Ideal,
}

const INTEGERS: [Type; 4] = [Type::I32, Type::U32, Type::I64, Type::U64];

impl Constant {
    pub fn integer(value: i128) -> Self {
        let mut constant = Self::float(value as f32, value as f64);
        for scalar in INTEGERS.map(|ty| Scalar::from_integer(ty, value)) {
            if scalar.as_integer() == Some(value) {
                constant.set(scalar);
            }
        }
        Self { ideal: Ideal::integer(value), ..constant }
    }

    pub fn float(single: f32, double: f64) -> Self {
        let mut constant = Self::default();
        constant.set(Scalar::new(single));
        constant.set(Scalar::new(double));
        constant
    }

    pub fn get(&self, ty: Type) -> Option<Scalar> {
        self.bits[ty as usize].map(|bits| Scalar { ty, bits })
    }

    fn set(&mut self, value: Scalar) {
        self.bits[value.ty as usize] = Some(value.bits);
    }

    /// A 64-bit integer type that it fits.
    pub fn widest(&self) -> Option<Type> {
        [Type::I64, Type::U64].into_iter().find(|&ty| self.get(ty).is_some())
    }
}

impl Compiler<'_> {
    /// `rule` on constants, unless that would trap. `is_float` says whether the result is a float.
    pub fn fold(&mut self, rule: Rule, args: &[Constant], is_float: bool) -> Option<Constant> {
        let result = self.fold_in_each_type(rule, args, is_float)?;
        Some(Constant { ideal: Ideal::after(rule, args, &result, is_float), ..result })
    }

    fn fold_in_each_type(
        &mut self,
        rule: Rule,
        args: &[Constant],
        is_float: bool,
    ) -> Option<Constant> {
        let mut result = Constant::default();
        for ty in INTEGERS.into_iter().filter(|_| !is_float) {
            self.fold_as(rule, args, ty).into_iter().for_each(|value| result.set(value));
        }
        if self.is_float_formula() && rule.takes(Type::F64) {
            let double = self.fold_as(rule, args, Type::F64)?;
            result.set(Scalar::new(double.get::<f64>() as f32));
            result.set(double);
            return Some(result);
        }
        if is_float {
            result.set(self.fold_as(rule, args, Type::F32)?);
            result.set(self.fold_as(rule, args, Type::F64)?);
            return Some(result);
        }
        // An integer that meets a float is exact up to 64 bits, and beyond them is an estimate.
        let estimate = match (rule, args) {
            (Rule::Op(Op::Shl), [value, count]) => {
                let count = count.get(Type::I32).map(Scalar::get::<i32>).filter(|&it| it >= 0);
                value.get(Type::F64).zip(count).map(|(a, b)| a.get::<f64>() * 2f64.powi(b))
            }
            _ if rule.takes(Type::F64) => self.fold_as(rule, args, Type::F64).map(Scalar::get),
            _ => None,
        };
        let exact = result.widest().and_then(|ty| result.get(ty)?.as_integer());
        let (single, double) = match (exact, estimate) {
            (Some(_), Some(estimate)) if estimate.abs() >= 2f64.powi(63) => {
                (estimate as f32, estimate)
            }
            (Some(exact), _) => (exact as f32, exact as f64),
            (None, Some(estimate)) if args.iter().any(|arg| arg.widest().is_none()) => {
                (estimate as f32, estimate)
            }
            (None, _) => return None,
        };
        result.set(Scalar::new(single));
        result.set(Scalar::new(double));
        Some(result)
    }

    fn fold_as(&mut self, rule: Rule, args: &[Constant], ty: Type) -> Option<Scalar> {
        let operands: SmallVec<[Operand; 3]> =
            args.iter().map(|arg| arg.get(ty).map(Operand::Const)).collect::<Option<_>>()?;
        let right = operands.last()?.scalar()?.as_integer();
        match (rule, right) {
            (Rule::Op(Op::FloorDiv | Op::Mod), Some(0)) | (Rule::Op(Op::Pow), Some(..0)) => None,
            _ => self.expand(rule, ty, &operands).scalar(),
        }
    }
}
