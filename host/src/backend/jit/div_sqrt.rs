//! Correctly rounded `f32` division and square root, without branches.
//!
//! `ptxas` expands `div.rn` and `sqrt.rn` to an approximation, Newton-Raphson steps, and a branch
//! to a slow path for extreme operands. It schedules nothing across those branches, so interleaved
//! items would run one after another. Here are the same steps, with extreme operands either scaled
//! by predicated instructions or left to the [fast path's fallback](super::fast_path). IEEE 754
//! allows only one result, so the bits are those of the other tiers.

use gpuvm_asm::plan::{Value, Var};
use gpuvm_kernel::{Scalar, Type};

use super::emitter::Emitter;
use super::text::{PtxValue, ptx};

/// Below this power of two, a remainder could be too small to be exact.
const MIN_EXPONENT: i32 = -100;

fn two_to(exponent: i32) -> PtxValue {
    PtxValue::Literal(Scalar::new(f32::from_bits(((127 + exponent) as u32) << 23)))
}

impl Emitter<'_> {
    /// `sqrt(x)`, or the reciprocal of that. A tiny `x` is scaled up, and its result back.
    pub fn root(&mut self, result: Var, x: Value, is_inverse: bool) {
        let (x, result) = (self.operand(x), self.register(result));
        let (x, is_tiny) = (self.copy_of(x), self.temporary(Type::Bool));
        ptx!(self.text, "setp.lt.f32 {is_tiny}, {x}, {}", two_to(MIN_EXPONENT));
        ptx!(self.text, "@{is_tiny} mul.rn.f32 {x}, {x}, {}", two_to(64));
        let inverse = self.float("rsqrt.approx.ftz", &[x]);
        let root = self.refine_root(x, inverse);
        let (found, back) = if is_inverse { (self.reciprocal(root), 32) } else { (root, -32) };

        // The refinement turns 0 and infinity into NaN, but the approximations are exact there.
        ptx!(self.text, "setp.nan.f32 %test, {root}, {root}");
        if is_inverse {
            ptx!(self.text, "selp.f32 {result}, {inverse}, {found}, %test");
        } else {
            ptx!(self.text, "mov.f32 {result}, {found}");
            ptx!(self.text, "@%test sqrt.approx.ftz.f32 {result}, {x}");
        }
        ptx!(self.text, "@{is_tiny} mul.rn.f32 {result}, {result}, {}", two_to(back));
    }

    /// A root for the fast path. 0, infinity and subnormals give NaN, which clears `%fast_path`.
    pub fn fast_path_root(&mut self, x: PtxValue, is_inverse: bool) -> PtxValue {
        let inverse = self.float("rsqrt.approx.ftz", &[x]);
        let root = self.refine_root(x, inverse);
        self.assume_magnitude(root, MIN_EXPONENT / 2);
        if is_inverse { self.reciprocal(root) } else { root }
    }

    /// A quotient for the fast path. An extreme divisor or an overflow gives 0 or NaN, which clears
    /// `%fast_path`.
    pub fn fast_path_quotient(&mut self, a: PtxValue, b: PtxValue) -> PtxValue {
        let mut quotient = self.reciprocal(b);
        if a != two_to(0) {
            let guess = self.float("mul.rn", &[a, quotient]);
            quotient = self.refine(guess, b, a, quotient);
            self.assume_magnitude(a, MIN_EXPONENT);
        }
        self.assume_magnitude(quotient, MIN_EXPONENT);
        quotient
    }

    fn assume_magnitude(&mut self, value: PtxValue, least_exponent: i32) {
        let size = self.float("abs", &[value]);
        ptx!(self.text, "setp.ge.f32 %test, {size}, {}", two_to(least_exponent));
        ptx!(self.text, "and.pred %fast_path, %fast_path, %test");
    }

    fn refine_root(&mut self, x: PtxValue, inverse: PtxValue) -> PtxValue {
        // Without `.ftz` here too, the root of a negative subnormal would be infinity.
        let [guess, half] =
            [x, two_to(-1)].map(|factor| self.float("mul.rn.ftz", &[inverse, factor]));
        self.refine(guess, guess, x, half)
    }

    fn reciprocal(&mut self, x: PtxValue) -> PtxValue {
        let guess = self.float("rcp.approx.ftz", &[x]);
        self.refine(guess, x, two_to(0), guess)
    }

    /// A step of Newton's method: `guess + (product - guess * factor) * slope`.
    fn refine(
        &mut self,
        guess: PtxValue,
        factor: PtxValue,
        product: PtxValue,
        slope: PtxValue,
    ) -> PtxValue {
        let negated = self.float("neg", &[factor]);
        let remainder = self.float("fma.rn", &[negated, guess, product]);
        self.float("fma.rn", &[remainder, slope, guess])
    }

    fn float(&mut self, instruction: &str, operands: &[PtxValue]) -> PtxValue {
        let result = self.temporary(Type::F32);
        let operands: Vec<String> = operands.iter().map(PtxValue::to_string).collect();
        ptx!(self.text, "{instruction}.f32 {result}, {}", operands.join(", "));
        result
    }
}
