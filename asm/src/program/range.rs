//! The values of a loop variable, which take three operands of a `for` or a `parallel`.

use super::Operand;

#[derive(Clone, Copy)]
pub struct CounterRange {
    pub start: Operand,
    pub end: Operand,
    pub is_inclusive: bool,
}

impl CounterRange {
    pub const OPERANDS: usize = 3;

    pub fn exclusive(start: Operand, end: Operand) -> Self {
        Self { start, end, is_inclusive: false }
    }

    pub fn inclusive(start: Operand, end: Operand) -> Self {
        Self { start, end, is_inclusive: true }
    }

    /// The ranges in the `operands` of a `for` or a `parallel`, outermost first.
    pub fn all(operands: &[Operand]) -> impl Iterator<Item = Self> + Clone {
        operands.chunks(Self::OPERANDS).map(Self::of)
    }

    /// The range that `operands` begin with.
    pub fn of(operands: &[Operand]) -> Self {
        let is_inclusive = operands[2] == Operand::constant(true);
        Self { start: operands[0], end: operands[1], is_inclusive }
    }

    pub fn operands(self) -> [Operand; Self::OPERANDS] {
        [self.start, self.end, Operand::constant(self.is_inclusive)]
    }

    pub fn bounds(self) -> [Operand; 2] {
        [self.start, self.end]
    }

    pub fn with_bounds(self, [start, end]: [Operand; 2]) -> Self {
        Self { start, end, ..self }
    }
}
