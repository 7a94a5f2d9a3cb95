//! Trees of chosen shapes, and a plain evaluator of them.

use fastrand::Rng;

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Random,
    /// Each node's first operand holds all the rest.
    Left,
    Right,
    /// It needs the deepest stack.
    Balanced,
}

pub const SHAPES: [Shape; 4] = [Shape::Random, Shape::Left, Shape::Right, Shape::Balanced];

/// A tree of at most `nodes` tokens, and nearly that many.
pub fn tree(
    rng: &mut Rng,
    arities: &[usize],
    leaves: usize,
    nodes: usize,
    shape: Shape,
) -> Vec<i32> {
    let (mut tokens, mut budgets) = (Vec::new(), vec![nodes]);
    while let Some(budget) = budgets.pop() {
        let fitting = Vec::from_iter((0..arities.len()).filter(|&token| arities[token] < budget));
        let Some(token) = rng.choice(fitting) else {
            tokens.push((arities.len() + rng.usize(..leaves)) as i32);
            continue;
        };
        tokens.push(token as i32);
        let mut spare = budget - 1 - arities[token];
        for operand in (0..arities[token]).rev() {
            let share = match shape {
                _ if operand == 0 => spare,
                Shape::Random => rng.usize(..=spare),
                Shape::Left => 0,
                Shape::Right => spare,
                Shape::Balanced => spare / (operand + 1),
            };
            budgets.push(1 + share);
            spare -= share;
        }
    }
    tokens
}

/// `None` for a bad token or an unfinished tree.
pub fn evaluate<T: Copy>(
    tokens: &[i32],
    arities: &[usize],
    leaves: &[T],
    apply: impl Fn(usize, &[T]) -> T,
) -> Option<T> {
    let (mut open, mut values) = (Vec::new(), Vec::new());
    for &token in tokens {
        let token = usize::try_from(token).ok()?;
        match arities.get(token) {
            Some(arity) => open.push((token, values.len(), values.len() + arity)),
            None => values.push(*leaves.get(token - arities.len())?),
        }
        while let Some((token, first, _)) = open.pop_if(|node| node.2 == values.len()) {
            let value = apply(token, &values.split_off(first));
            values.push(value);
        }
        if open.is_empty() {
            return values.pop();
        }
    }
    None
}
