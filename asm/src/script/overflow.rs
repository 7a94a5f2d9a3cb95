//! The lint for constants that wrap, or that become 0 or infinity, in the type that they are given.

use gpuvm_kernel::{Op, Scalar, Type};
use smallvec::SmallVec;

use super::arithmetic::Rule;
use super::compiler::Compiler;
use super::constant::Constant;
use super::masks::masked_operations;
use super::open::Node;
use super::syntax::SourceRange;
use super::value::{Form, Value};
use crate::Diagnostic;
use crate::program::Operand;

/// How far a float constant may be from its true value, as a fraction, by rounding alone.
const ROUNDING: f64 = 1e-3;

/// What a [`Constant`] would be with no limit on range, and whether its writer asked for wrapping.
#[derive(Clone, Copy, Default)]
pub struct Ideal {
    exact: Exact,
    /// Whether it was made with a hex literal or `~`. As an unsigned number it then wraps freely,
    /// as the constants of hashes do.
    is_bit_pattern: bool,
    wrapping: Wrapping,
    /// For `f32` and `f64`, whether some step on the way overflowed or underflowed.
    left_range: [bool; 2],
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Exact {
    Is(i128),
    /// An integer that some step took beyond 128 bits.
    Huge,
    /// A float, or an integer that rightly depends on its type, such as `clz(1)`.
    #[default]
    Unknown,
}

/// How much wrapping the place where a constant stands asks for.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Wrapping {
    #[default]
    None,
    /// Beside `&`, `|` or `^`, the top bit is a bit like any other: `x & (1 << 31)`.
    Bits,
    /// A cast does the same, and `u32(…)` keeps the low bits of any 64.
    Cast,
}

impl Ideal {
    pub fn integer(value: i128) -> Self {
        Self { exact: Exact::Is(value), ..Self::default() }
    }

    /// That of `result`, which is `rule` on `args`.
    pub fn after(rule: Rule, args: &[Constant], result: &Constant, is_float: bool) -> Self {
        let ideals = || args.iter().map(|arg| arg.ideal);
        let known = |it: Self| if let Exact::Is(value) = it.exact { Some(value) } else { None };
        let exact = match ideals().map(known).collect::<Option<SmallVec<[i128; 3]>>>() {
            _ if is_float => Exact::Unknown,
            Some(values) => exact(rule, &values),
            None if ideals().any(|it| it.exact == Exact::Huge) => Exact::Huge,
            None => Exact::Unknown,
        };
        let left_range = |position: usize, ty| {
            let operands: SmallVec<[_; 3]> = args.iter().filter_map(|it| it.get(ty)).collect();
            args.iter().any(|it| it.ideal.left_range[position] || is_spoilt(it, ty))
                || result.get(ty).is_some_and(|result| leaves_range(rule, &operands, result))
        };
        let is_bitwise = matches!(rule, Rule::Op(Op::And | Op::Or | Op::Xor | Op::Not));
        Self {
            exact,
            is_bit_pattern: rule == Rule::Op(Op::Not) || ideals().any(|it| it.is_bit_pattern),
            wrapping: if is_bitwise { Wrapping::Bits } else { Wrapping::None },
            left_range: [(0, Type::F32), (1, Type::F64)]
                .map(|(position, ty)| is_float && left_range(position, ty)),
        }
    }

    fn allows(self, value: i128, ty: Type) -> bool {
        let fits = |bits: u32| {
            matches!(self.exact, Exact::Is(exact) if exact.unsigned_abs() >> bits == 0
                && Scalar::from_integer(ty, exact).as_integer() == Some(value))
        };
        [Exact::Is(value), Exact::Unknown].contains(&self.exact)
            || (self.is_bit_pattern && !ty.is_signed())
            || (self.wrapping >= Wrapping::Bits && fits(if ty.is_wide() { 64 } else { 32 }))
            || (self.wrapping == Wrapping::Cast && ty == Type::U32 && fits(64))
    }
}

/// `rule` on integers of any size.
fn exact(rule: Rule, args: &[i128]) -> Exact {
    let count = |count: i128| u32::try_from(count).unwrap_or(u32::MAX);
    let floor_div =
        |a: i128, b: i128| Some(a.checked_div(b)? - i128::from(a % b != 0 && (a < 0) != (b < 0)));
    let result = match (rule, args) {
        (Rule::Op(op), &[a]) => match op {
            Op::Neg => a.checked_neg(),
            Op::Abs => a.checked_abs(),
            Op::Not => Some(!a),
            Op::Floor | Op::Ceil | Op::Trunc | Op::Round => Some(a),
            _ => return Exact::Unknown,
        },
        (Rule::Op(op), &[a, b]) => match op {
            Op::Add => a.checked_add(b),
            Op::Sub => a.checked_sub(b),
            Op::Mul => a.checked_mul(b),
            Op::FloorDiv if b != 0 => floor_div(a, b),
            Op::Mod if b != 0 => floor_div(a, b).and_then(|q| a.checked_sub(q.checked_mul(b)?)),
            Op::Pow if b >= 0 => a.checked_pow(count(b)),
            Op::Shl if a == 0 => Some(0),
            Op::Shl if b >= 0 => 2i128.checked_pow(count(b)).and_then(|it| it.checked_mul(a)),
            Op::Shr if b >= 0 => Some(a >> count(b).min(127)),
            Op::And => Some(a & b),
            Op::Or => Some(a | b),
            Op::Xor => Some(a ^ b),
            Op::Min | Op::Fmin => Some(a.min(b)),
            Op::Max | Op::Fmax => Some(a.max(b)),
            _ => return Exact::Unknown,
        },
        (Rule::Op(Op::Fma), &[a, b, c]) => a.checked_mul(b).and_then(|it| it.checked_add(c)),
        (Rule::Select(condition), &[a, b]) => {
            Some(if condition == Operand::constant(true) { a } else { b })
        }
        (Rule::Sign, &[a]) => Some(a.signum()),
        (Rule::Clamp, &[a, low, high]) => Some(a.max(low).min(high)),
        _ => return Exact::Unknown,
    };
    result.map_or(Exact::Huge, Exact::Is)
}

/// Whether `rule` overflows or underflows on these floats. `1 / 0` and `log(0)` do neither.
fn leaves_range(rule: Rule, operands: &[Scalar], result: Scalar) -> bool {
    use Op::*;
    let is_ordinary = |it: &Scalar| it.as_float().is_some_and(|it| it.is_finite() && it != 0.0);
    let (Rule::Op(op), Some(result)) = (rule, result.as_float()) else { return false };
    operands.iter().all(is_ordinary)
        && match op {
            Mul | Div | Pow | Exp | Exp2 => result.is_infinite() || result == 0.0,
            Add | Sub | Fma | FloorDiv | Expm1 | Sinh | Cosh | Hypot => result.is_infinite(),
            _ => false,
        }
}

fn is_beyond_f32(value: f64) -> bool {
    let single = value as f32;
    (single.is_infinite() && value.is_finite()) || (single == 0.0 && value != 0.0)
}

fn is_close(a: f64, b: f64) -> bool {
    a == b || (a - b).abs() <= ROUNDING * b.abs() || (a.is_nan() && b.is_nan())
}

/// Whether the range of `ty` has made `constant` another number than the one that is written.
fn is_spoilt(constant: &Constant, ty: Type) -> bool {
    let Some(value) = constant.get(ty) else { return false };
    let Some(float) = value.as_float() else {
        return value.as_integer().is_some_and(|value| !constant.ideal.allows(value, ty));
    };
    let double = constant.get(Type::F64).map_or(float, Scalar::get);
    let [left_single, left_double] = constant.ideal.left_range;
    match constant.ideal.exact {
        Exact::Is(exact) => !is_close(float, exact as f64),
        Exact::Huge => !float.is_normal(),
        // What has left the range and come back, as in `1 + exp(-800)`, has done no harm.
        Exact::Unknown => {
            (left_double && !double.is_normal())
                || (ty == Type::F32
                    && (is_beyond_f32(double) || (left_single && !is_close(float, double))))
        }
    }
}

impl Compiler<'_> {
    /// Refuses a constant that has become another number by being given the type of `value`.
    pub fn lint_range(&mut self, constant: &Constant, value: Scalar, site: SourceRange) {
        if !is_spoilt(constant, value.ty) {
            return;
        }
        let suits = |&ty: &Type| constant.get(ty).is_some() && !is_spoilt(constant, ty);
        let wider = if value.ty.is_float() { &[Type::F64][..] } else { &[Type::I64, Type::F64] };
        let text = self.quote(site);
        let mut help = match wider.iter().copied().find(suits) {
            Some(wider) => format!("give it a wider type: `{wider}({text})`"),
            None if value.ty.is_float() => "if that is meant, write `0` or `inf`".into(),
            None => "work it out in floats, such as `2.0 ** 70`".into(),
        };
        let cast = Ideal { wrapping: Wrapping::Cast, ..constant.ideal };
        if value.as_integer().is_some_and(|wrapped| cast.allows(wrapped, value.ty)) {
            help += &format!("; or to wrap it, cast it: `{}({text})`", value.ty);
        }
        self.report_range(value, site, help);
    }

    /// The same for `rule` on constants that have a type already, such as `const N: i32`. Hashes
    /// wrap on purpose, so unsigned arithmetic may, and a shift may reach the sign bit, except in a
    /// size or a bound.
    pub fn lint_typed_range(
        &mut self,
        rule: Rule,
        args: &[Operand],
        result: Operand,
        site: SourceRange,
    ) {
        let Some(result) = result.scalar() else { return };
        let Some(args) = args.iter().map(|it| it.scalar()).collect::<Option<SmallVec<[_; 3]>>>()
        else {
            return;
        };
        let (is_spoilt, wider) = match result.as_integer() {
            Some(value) if result.ty.is_signed() || self.lints.is_in_bound => {
                let args: SmallVec<[_; 3]> = args.iter().filter_map(|it| it.as_integer()).collect();
                let is_bits = rule == Rule::Op(Op::Not)
                    || (rule == Rule::Op(Op::Shl) && !self.lints.is_in_bound);
                let wrapping = if is_bits { Wrapping::Bits } else { Wrapping::None };
                let ideal = Ideal { exact: exact(rule, &args), wrapping, ..Ideal::default() };
                (!ideal.allows(value, result.ty), "i64")
            }
            Some(_) => return,
            None => {
                let convert = |&arg: &Scalar| self.code.convert(arg.into(), result.ty).scalar();
                let args: SmallVec<[_; 3]> = args.iter().filter_map(convert).collect();
                (leaves_range(rule, &args, result), "f64")
            }
        };
        if is_spoilt {
            let help = match result.ty {
                Type::F64 => "if that is meant, write `0` or `inf`".into(),
                Type::I64 => "work it out in `f64`; or to wrap it, in `u64`".into(),
                _ => format!("give its operands a wider type, such as `{wider}`"),
            };
            self.report_range(result, site, help);
        }
    }

    /// The same for signed products and powers of `let`s that hold constants. Those are in
    /// registers, so their values are followed here. A sum wraps only from a type's very edge, which
    /// is how the manual shows that integers wrap.
    pub fn lint_known_range(
        &mut self,
        rule: Rule,
        args: &[Operand],
        result: Operand,
        site: SourceRange,
    ) {
        use Op::*;
        let (Rule::Op(op @ (Add | Sub | Mul | Pow | Neg | FloorDiv)), Operand::Reg(register)) =
            (rule, result)
        else {
            return;
        };
        let ty = register.ty;
        let known = |&arg: &Operand| self.known_value(arg)?.as_integer();
        let Some(args) = args.iter().map(known).collect::<Option<SmallVec<[_; 3]>>>() else {
            return;
        };
        let exact = exact(rule, &args);
        if !(ty.is_integer() && ty.is_signed()) || exact == Exact::Unknown {
            return;
        }
        let args: SmallVec<[_; 3]> = args.iter().map(|&it| Scalar::from_integer(ty, it)).collect();
        let Some(value) = op.evaluate(&args) else { return };
        if value.as_integer().map(Exact::Is) == Some(exact) {
            self.body.known.insert(register, value);
        } else if matches!(op, Mul | Pow) && !self.is_masked(site) {
            let help = match ty {
                Type::I32 => "give its operands a wider type, such as `i64`; or to wrap it, `u32`",
                _ => "work it out in `f64`; or to wrap it, in `u64`",
            };
            self.report_range(value, site, help.into());
        }
    }

    /// The value of a constant, or of a register that is known to hold one.
    pub fn known_value(&self, operand: Operand) -> Option<Scalar> {
        operand.scalar().or_else(|| self.body.known.get(&operand.reg()?).copied())
    }

    /// Whether an `&` drops the high bits of the result at `site`.
    pub fn is_masked(&mut self, site: SourceRange) -> bool {
        self.lints.masked.get_or_insert_with(|| masked_operations(self.tree)).contains(&site)
    }

    /// The same for a cast of an `f64` constant to `f32`, and in a size or a bound, for a cast that
    /// drops an integer's high bits.
    pub fn lint_narrowing(&mut self, from: Operand, to: Operand, site: SourceRange) {
        let (Some(from), Some(to)) = (from.scalar(), to.scalar()) else { return };
        let is_lost = match (from.as_integer(), to.as_integer()) {
            (Some(before), Some(after)) => self.lints.is_in_bound && before > after,
            _ => (from.ty, to.ty) == (Type::F64, Type::F32) && is_beyond_f32(from.get()),
        };
        if is_lost {
            self.report_range(to, site, format!("it needs the range of `{}`", from.ty));
        }
    }

    /// The same for a float literal that no type can hold, such as `1e999`.
    pub fn lint_float_literal(&mut self, value: f64, site: SourceRange) {
        let has_digits = || {
            let digits = self.source[site.span()].bytes().take_while(|it| !b"eE".contains(it));
            digits.into_iter().any(|digit| (b'1'..=b'9').contains(&digit))
        };
        if value.is_infinite() || (value == 0.0 && has_digits()) {
            let help = "if that is meant, write `0` or `inf`";
            self.report_range(Scalar::new(value), site, help.into());
        }
    }

    fn report_range(&mut self, value: Scalar, site: SourceRange, help: String) {
        // Evolved formulas hold such things as `exp(exp(5.0))`, and count on IEEE arithmetic.
        if value.ty.is_float() && self.body.supply.as_ref().is_some_and(|it| it.is_formula) {
            return;
        }
        let became = match value.as_float() {
            Some(0.0) => "0".into(),
            _ => value.to_string(),
        };
        let (text, ty) = (self.quote(site), value.ty);
        let message = format!("`{text}` is beyond the range of `{ty}`, and gives {became}");
        self.report_lint(Diagnostic::error(site.span(), message).with_help(help));
    }

    /// `value`, which may wrap so far if it is a constant with no type yet.
    pub fn allow_wrapping(&mut self, value: Value, wrapping: Wrapping) -> Value {
        self.with_ideal(value, |ideal| ideal.wrapping = wrapping)
    }

    /// `value`, a hex literal.
    pub fn as_bit_pattern(&mut self, value: Value) -> Value {
        self.with_ideal(value, |ideal| ideal.is_bit_pattern = true)
    }

    fn with_ideal(&mut self, value: Value, change: impl FnOnce(&mut Ideal)) -> Value {
        let Form::Open(id) = value.form else { return value };
        let Some(&(mut constant)) = self.open(id).constant() else { return value };
        change(&mut constant.ideal);
        self.new_open(self.open(id).default, Node::Constant(constant), value.site)
    }
}
