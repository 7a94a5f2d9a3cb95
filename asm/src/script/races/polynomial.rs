//! Polynomials with integer coefficients, in which indices such as `y * w + x` are compared.

use std::collections::BTreeMap;

use smallvec::SmallVec;

/// A variable, by its number.
pub type Symbol = usize;

/// A product of variables, in descending order.
type Monomial = SmallVec<[Symbol; 3]>;

/// Arithmetic gives `None` past this many terms or factors, or if a coefficient overflows.
const MAX_TERMS: usize = 32;
const MAX_DEGREE: usize = 8;

/// No coefficient is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Polynomial(BTreeMap<Monomial, i128>);

impl Polynomial {
    pub fn constant(value: i128) -> Self {
        Self((value != 0).then_some((Monomial::new(), value)).into_iter().collect())
    }

    pub fn symbol(symbol: Symbol) -> Self {
        Self([(Monomial::from_slice(&[symbol]), 1)].into())
    }

    pub fn as_constant(&self) -> Option<i128> {
        self.symbols().next().is_none().then(|| self.constant_term())
    }

    pub fn constant_term(&self) -> i128 {
        self.0.get(&Monomial::new()).copied().unwrap_or(0)
    }

    /// Its variables, perhaps repeated.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        self.0.keys().flatten().copied()
    }

    /// The sign of the coefficient of its highest term.
    pub fn leading_sign(&self) -> i128 {
        self.0.values().next_back().map_or(0, |coefficient| coefficient.signum())
    }

    fn add_term(&mut self, monomial: Monomial, coefficient: i128) -> Option<()> {
        let sum = self.0.remove(&monomial).unwrap_or(0).checked_add(coefficient)?;
        let fits = monomial.len() <= MAX_DEGREE && self.0.len() < MAX_TERMS;
        self.0.extend((sum != 0).then_some((monomial, sum)));
        fits.then_some(())
    }

    /// `self + factor * other`.
    pub fn add_scaled(&self, factor: i128, other: &Self) -> Option<Self> {
        let mut sum = self.clone();
        for (monomial, coefficient) in &other.0 {
            sum.add_term(monomial.clone(), coefficient.checked_mul(factor)?)?;
        }
        Some(sum)
    }

    pub fn add(&self, other: &Self) -> Option<Self> {
        self.add_scaled(1, other)
    }

    pub fn sub(&self, other: &Self) -> Option<Self> {
        self.add_scaled(-1, other)
    }

    pub fn offset(&self, value: i128) -> Option<Self> {
        self.add(&Self::constant(value))
    }

    pub fn scale(&self, factor: i128) -> Option<Self> {
        Self::default().add_scaled(factor, self)
    }

    pub fn mul(&self, other: &Self) -> Option<Self> {
        let mut product = Self::default();
        for (left, a) in &self.0 {
            for (right, b) in &other.0 {
                let mut monomial: Monomial = left.iter().chain(right).copied().collect();
                monomial.sort_by(|a, b| b.cmp(a));
                product.add_term(monomial, a.checked_mul(*b)?)?;
            }
        }
        Some(product)
    }

    /// The quotient, if `divisor` leaves no remainder. This is long division by highest terms.
    pub fn divide(&self, divisor: &Self) -> Option<Self> {
        let (lead, &lead_coefficient) = divisor.0.last_key_value()?;
        let (mut rest, mut quotient) = (self.clone(), Self::default());
        while let Some((monomial, &coefficient)) = rest.0.last_key_value() {
            let mut monomial = monomial.clone();
            for symbol in lead {
                monomial.remove(monomial.iter().position(|it| it == symbol)?);
            }
            let factor = coefficient.checked_div(lead_coefficient)?;
            if factor * lead_coefficient != coefficient {
                return None;
            }
            rest = rest.sub(&Self([(monomial.clone(), factor)].into()).mul(divisor)?)?;
            quotient.add_term(monomial, factor)?;
        }
        Some(quotient)
    }

    /// The terms that have a variable for which `test` holds.
    pub fn terms_with(&self, test: impl Fn(Symbol) -> bool) -> Self {
        let terms = self.0.iter().filter(|(monomial, _)| monomial.iter().any(|&it| test(it)));
        Self(terms.map(|(monomial, &coefficient)| (monomial.clone(), coefficient)).collect())
    }

    /// The `c` of `c * symbol + rest`, where `rest` does not have `symbol`.
    pub fn coefficient(&self, symbol: Symbol) -> Option<Self> {
        self.terms_with(|it| it == symbol).divide(&Self::symbol(symbol))
    }
}
