//! Exponentials, and the error function, which is built on one.
//!
//! All write `e^x` as `2^k e^r`, with `k` whole and `|r| <= ln(2) / 2`.

use super::float::{Float, Whole};

/// Past plus or minus this, `2^x` is infinite or zero.
#[inline(always)]
fn exp2_limit<F: Float>() -> F {
    F::of(if F::IS_SINGLE { 153.0 } else { 1078.0 })
}

/// Past plus or minus this, `e^x` is infinite or zero.
#[inline(always)]
pub fn exp_limit<F: Float>() -> F {
    F::of(if F::IS_SINGLE { 106.0 } else { 747.0 })
}

/// `k` and `r`, for an `x` within [`exp_limit`].
#[inline(always)]
pub fn reduce<F: Float>(x: F) -> (Whole<F>, F) {
    let k = Whole::nearest(x, F::LOG2_E[0]);
    (k, less_doublings(x, k.value()))
}

/// `x - k ln(2)`.
#[inline(always)]
pub fn less_doublings<F: Float>(x: F, k: F) -> F {
    k.fused(-F::LN_2[1], k.fused(-F::LN_2[0], x))
}

#[inline(always)]
pub fn exp_near_zero<F: Float>(r: F) -> F {
    r.polynomial(F::EXP).fused(r, F::ONE).fused(r, F::ONE)
}

#[inline(always)]
pub fn exp2_near_zero<F: Float>(r: F) -> F {
    r.polynomial(F::EXP2).fused(r, F::ONE)
}

/// `e^x = 2^k (1 + head + tail)`, for results that cannot afford the rounding of `r`.
pub struct Expansion<F> {
    pub k: Whole<F>,
    pub head: F,
    pub tail: F,
}

impl<F: Float> Expansion<F> {
    /// Expands `e^(x + excess)`, for an `x` within [`exp_limit`] and a tiny `excess`.
    #[inline(always)]
    pub fn new(x: F, excess: F) -> Self {
        let k = Whole::nearest(x, F::LOG2_E[0]);
        let head = k.value().fused(-F::LN_2[0], x);
        let excess = k.value().fused(-F::LN_2[1], excess);
        let r = head + excess;
        Self { k, head, tail: (r * r).fused(r.polynomial(F::EXP), excess) }
    }

    /// `scale (1 + head + tail) - subtrahend`, with the terms that may cancel taken first.
    #[inline(always)]
    pub fn scaled_minus(&self, scale: F, subtrahend: F) -> F {
        scale.fused(self.tail, scale.fused(self.head, scale - subtrahend))
    }
}

#[inline(always)]
pub fn exp<F: Float>(x: F) -> F {
    let (k, r) = reduce(x.within(exp_limit()));
    k.scale(exp_near_zero(r))
}

#[inline(always)]
pub fn exp2<F: Float>(x: F) -> F {
    let x = x.within(exp2_limit());
    let k = Whole::nearest(x, F::ONE);
    k.scale(exp2_near_zero(x - k.value()))
}

#[inline(always)]
pub fn expm1<F: Float>(x: F) -> F {
    let expansion = Expansion::new(x.within(exp_limit()), F::ZERO);
    let (first, second) = expansion.k.factors();
    (expansion.scaled_minus(first, second.inverse_power()) * second).copysign(x)
}

/// `1 - e^-g`, where `g = -ln(erfc(x))` is so smooth that one polynomial covers the whole domain.
#[inline(always)]
pub fn erf<F: Float>(x: F) -> F {
    let a = x.abs().at_most(F::of(if F::IS_SINGLE { 4.0 } else { 6.0 }));
    let g = a.fused(a.polynomial(F::ERF), a);
    let k = Whole::nearest(g, -F::LOG2_E[0]);
    // One piece of ln(2) is enough, since `2^k` shrinks the error faster than `k` grows it.
    let r = k.value().fused(-F::LN_2[0], -g);
    let expm1_r = (r * r).fused(r.polynomial(F::EXP), r);
    let scale = k.power_of_two();
    scale.fused(expm1_r, scale - F::ONE).copysign(x)
}
