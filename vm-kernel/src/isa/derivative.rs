//! The notation in which the instruction table gives derivatives.
//!
//! A row's `pullback |g, a, b, y| [..]` says what each operand receives of `g`, the adjoint of the
//! result `y`. Its expressions compute nothing: they ask an [`Algebra`] to write code.
//! They multiply `g` by a reciprocal, and never divide it: a compiled kernel takes a slow path for a
//! dividend of zero, which adjoints often are.

use core::ops::{Add, Div, Mul, Neg, Sub};

use super::Op;

/// Writes the code of a derivative, and gives each value a number.
pub trait Algebra {
    /// A constant of the result's type.
    fn number(&self, value: f64) -> usize;
    fn apply(&self, op: Op, operands: &[usize]) -> usize;
    /// The same for a product or a negation, whose first operand is an adjoint. If that is zero
    /// since its value is not used, so must the result be, even beside a factor that is not finite.
    fn scale(&self, op: Op, operands: &[usize]) -> usize;
}

#[derive(Clone, Copy)]
pub enum Term<'a> {
    Number(f64),
    Value(&'a dyn Algebra, usize),
    /// A multiple of `g`.
    Adjoint(&'a dyn Algebra, usize),
}

impl From<f64> for Term<'_> {
    fn from(value: f64) -> Self {
        Self::Number(value)
    }
}

impl<'a> Term<'a> {
    /// Its number in `algebra`.
    pub fn id(self, algebra: &dyn Algebra) -> usize {
        match self {
            Self::Number(value) => algebra.number(value),
            Self::Value(_, id) | Self::Adjoint(_, id) => id,
        }
    }

    fn apply<const N: usize>(op: Op, operands: [Self; N]) -> Self {
        let algebra = operands.iter().find_map(|term| match *term {
            Self::Number(_) => None,
            Self::Value(algebra, _) | Self::Adjoint(algebra, _) => Some(algebra),
        });
        let algebra = algebra.expect("Rust does arithmetic on numbers alone");
        let ids = operands.map(|term| term.id(algebra));
        match (op, &operands[..]) {
            (Op::Mul | Op::Neg, [Self::Adjoint(..), ..]) => {
                Self::Adjoint(algebra, algebra.scale(op, &ids))
            }
            _ if operands.iter().any(|term| matches!(term, Self::Adjoint(..))) => {
                Self::Adjoint(algebra, algebra.apply(op, &ids))
            }
            _ => Self::Value(algebra, algebra.apply(op, &ids)),
        }
    }
}

macro_rules! operators {
    ($($op:ident $method:ident)+) => {$(
        impl<'a, Right: Into<Term<'a>>> $op<Right> for Term<'a> {
            type Output = Self;
            fn $method(self, right: Right) -> Self {
                Self::apply(Op::$op, [self, right.into()])
            }
        }

        impl<'a> $op<Term<'a>> for f64 {
            type Output = Term<'a>;
            fn $method(self, right: Term<'a>) -> Term<'a> {
                Term::apply(Op::$op, [self.into(), right])
            }
        }
    )+};
}

operators!(Add add Sub sub Mul mul Div div);

impl Neg for Term<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        Self::apply(Op::Neg, [self])
    }
}

macro_rules! functions {
    ($($op:ident $name:ident($($operand:ident),+))+) => {$(
        pub fn $name<'a>($($operand: impl Into<Term<'a>>),+) -> Term<'a> {
            Term::apply(Op::$op, [$($operand.into()),+])
        }
    )+};
}

functions! {
    Select select(condition, a, b)
    Eq eq(a, b)
    Lt lt(a, b)
    Copysign copysign(a, b)
    FloorDiv floor_div(a, b)
    Pow pow(a, b)
    Hypot hypot(a, b)
    Sqrt sqrt(a)
    Exp exp(a)
    Log log(a)
    Sin sin(a)
    Cos cos(a)
    Sinh sinh(a)
    Cosh cosh(a)
}

/// -1, 0 or 1.
pub fn sign(a: Term) -> Term {
    select(lt(0.0, a), 1.0, select(lt(a, 0.0), -1.0, 0.0))
}

/// The part of `g` that goes to `a`, if `y` was chosen from it and `b`: all, none, or half in a tie.
/// If `y` is NaN both get all, so that a NaN in `g` is not lost.
pub fn share<'a>(g: Term<'a>, a: Term<'a>, b: Term<'a>, y: Term<'a>) -> Term<'a> {
    select(eq(b, y), select(eq(a, y), g * 0.5, 0.0), g)
}

/// An [`Algebra`] that writes nothing.
struct Silent;

impl Algebra for Silent {
    fn number(&self, _: f64) -> usize {
        0
    }

    fn apply(&self, _: Op, _: &[usize]) -> usize {
        0
    }

    fn scale(&self, _: Op, _: &[usize]) -> usize {
        0
    }
}

impl Op {
    /// Whether the derivative by the float at `position` is zero wherever it exists, as it is for
    /// `floor`, a comparison or a cast to an integer.
    pub fn is_flat(self, position: usize) -> bool {
        let value = Term::Value(&Silent, 0);
        self.pullback(value, [value; 3], value)
            .is_none_or(|parts| matches!(parts[position], Term::Number(_)))
    }
}
