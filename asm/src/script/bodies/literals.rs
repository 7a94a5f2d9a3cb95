//! Numbers in a formula whose result is not an integer.
//!
//! Generated formulas hold such things as `3^40`, `1 // 0` and `where(2^31 > 0, a, b)`. In a script
//! those would wrap, trap or be refused. Here they give what `eval` gives for float literals:
//!
//! - Arithmetic on literals is done in `f64`, and its result is rounded once.
//! - Other arithmetic on integer literals is done in the float type that its user needs.
//! - Arithmetic on integer arguments is done in `f64`, unless the integer type is sure to give the
//!   same. Sums of `i64`s keep all their digits, and unsigned arithmetic wraps, as hashes need.
//!
//! A number is still an integer wherever one is needed: as an index, as an integer argument, or
//! beside a bitwise operator. So it stays [open](crate::script::open) until its use is known.

use gpuvm_kernel::{Op, Scalar, Type};

use crate::program::Operand;
use crate::script::arithmetic::{CommonType, Rule};
use crate::script::code::{type_of, whole};
use crate::script::compiler::Compiler;
use crate::script::open::Node;
use crate::script::types::Ty;
use crate::script::value::{Form, Value};

/// The type in which an open integer is worked out, if it is used as a float.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    /// An integer type, as in a script.
    Integer,
    /// That of its user.
    Float,
    /// `f64`, which holds every digit of the 32-bit integer argument that it is made from.
    Double,
}

impl Compiler<'_> {
    /// Whether the code being compiled is such a formula.
    pub(in crate::script) fn is_float_formula(&self) -> bool {
        self.body.supply.as_ref().is_some_and(|supply| supply.is_formula)
            && self.body.returns.as_ref().is_some_and(
                |returns| !matches!(returns.ty, Some(Ty::Scalar(ty)) if ty.is_integer()),
            )
    }

    pub(in crate::script) fn precision_of(&self, node: &Node) -> Precision {
        let args = match node {
            _ if !self.is_float_formula() => return Precision::Integer,
            Node::Apply(application) if application.rule.takes(Type::F64) => &application.args[..],
            Node::Apply(_) => return Precision::Integer,
            Node::Choice(_, arms) => arms,
            Node::Constant(_) => &[],
        };
        let needs_double = args.iter().any(|&arg| self.needs_double(arg));
        if needs_double { Precision::Double } else { Precision::Float }
    }

    fn needs_double(&self, value: Value) -> bool {
        !matches!(value.form, Form::Open(id) if self.open(id).precision == Precision::Float)
    }

    /// Leaves an operation on integer arguments open, if their common type might not give what
    /// floats would.
    pub(in crate::script) fn keep_open(
        &self,
        rule: Rule,
        args: &[Value],
        common_type: CommonType,
    ) -> CommonType {
        let CommonType::Typed(Ty::Scalar(ty)) = common_type else { return common_type };
        if !(ty.is_integer() && self.is_float_formula() && rule.takes(Type::F64)) {
            return common_type;
        }
        // Unsigned arithmetic is left to wrap, since hashes do that on purpose.
        let may_differ = match rule {
            Rule::Op(Op::Pow | Op::Mul | Op::Fma) | Rule::Template(_) => ty.is_signed(),
            Rule::Op(Op::Add | Op::Sub | Op::Neg | Op::Abs) => ty == Type::I32,
            Rule::Op(Op::FloorDiv | Op::Mod) => {
                self.known_integer(args[1]).is_none_or(|it| it == 0)
            }
            _ => false,
        };
        let is_inexact =
            |&arg: &Value| !self.is_exact(arg, ty) && (ty.is_signed() || !self.is_pending(arg));
        if may_differ || args.iter().any(is_inexact) { CommonType::Open(ty) } else { common_type }
    }

    /// `rule` in the type `working`. A division of 64-bit integers, which an `f64` would round, is
    /// done in their own type unless the divisor is 0.
    pub(in crate::script) fn expand_open(
        &mut self,
        rule: Rule,
        working: Type,
        operands: &[Operand],
    ) -> Operand {
        let result = self.expand(rule, working, operands);
        let (Rule::Op(op @ (Op::FloorDiv | Op::Mod)), &[a, b]) = (rule, operands) else {
            return result;
        };
        let ty = type_of(a);
        if !(working.is_float() && ty.is_integer() && ty.is_wide() && type_of(b).is_integer()) {
            return result;
        }
        let b = self.code.convert(b, ty);
        let is_zero = self.code.op(Op::Eq, [b, whole(ty, 0)]);
        let divisor = self.code.op(Op::Select, [is_zero, whole(ty, 1), b]);
        let exact = self.code.op(op, [a, divisor]);
        let exact = self.code.convert(exact, working);
        self.code.op(Op::Select, [is_zero, result, exact])
    }

    /// The type in which `sides` are compared, where a script would use `ty`.
    pub(in crate::script) fn comparison_type(&self, sides: [Value; 2], ty: Ty) -> Ty {
        let Ty::Scalar(scalar) = ty else { return ty };
        let is_literal =
            |&side: &Value| matches!(side.form, Form::Open(_)) && !self.is_pending(side);
        Ty::Scalar(match sides {
            _ if !self.is_float_formula() => scalar,
            _ if sides.iter().all(is_literal) => Type::F64,
            _ if !scalar.is_integer() || sides.iter().all(|&it| self.is_exact(it, scalar)) => {
                scalar
            }
            _ if sides.iter().any(|&side| self.needs_double(side)) => Type::F64,
            _ => self.defaults.float,
        })
    }

    /// Whether `value` is sure to be the same number in the integer type `ty` as in an `f64`.
    fn is_exact(&self, value: Value, ty: Type) -> bool {
        let Form::Open(id) = value.form else { return true };
        let open = self.open(id);
        open.constant().map_or(open.precision == Precision::Integer, |constant| {
            let integer = constant.get(ty).and_then(Scalar::as_integer);
            integer.map(|it| it as f64) == constant.get(Type::F64).map(Scalar::get)
        })
    }
}
