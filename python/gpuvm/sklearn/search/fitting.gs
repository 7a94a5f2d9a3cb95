# Fits the coefficients of many trees at once.

use "std/fit"
use "trees.gs"

# The tokens of a tree for `interpret`, in which a coefficient is a product with a constant.
const TOKENS = LEN + 2 * COEFFICIENTS

fn encode(in tree: Node[LEN], inputs: i32, code: i16[TOKENS], constants: f32[COEFFICIENTS]) {
    var length = 0
    var count = 0
    for at in 0..end_of(tree, 0) {
        let node = tree[at]
        if has_coefficient(node) {
            if node.token != ONE { code[length] = MUL; length += 1 }
            code[length] = P.size + inputs + count
            constants[count] = node.weight
            length += 1
            count += 1
        }
        if node.token != ONE { code[length] = node.token; length += 1 }
    }
}

# The reverse of `encode`, for constants that have changed since.
fn take_constants(tree: Node[LEN], in constants: f32[COEFFICIENTS]) {
    var count = 0
    for at in 0..end_of(tree, 0) {
        if has_coefficient(tree[at]) { tree[at].weight = constants[count]; count += 1 }
    }
}

# Weighted means of a tree's values `f`, and of its errors `e`.
struct Moments { f: f32, e: f32, ff: f32, fe: f32 }

# Linear scaling (Keijzer, 2003): the best multiple of the tree, and the best offset if it has one.
fn rescale(tree: Node[LEN], mean: Moments) {
    var offset = -1
    var at = 0
    while tree[at].token != END {
        if tree[at].token == ONE { offset = at }
        at = if tree[at].token == ADD { at + 1 } else { end_of(tree, at) }
    }
    let centre = where(offset < 0, 0, mean.f)
    let gain = (mean.fe - centre * mean.e) / (mean.ff - centre * mean.f)
    if not isfinite(gain) { return }
    tree[0].weight *= 1 + gain
    gather_weights(tree)
    if offset >= 0 { tree[offset].weight += mean.e - gain * mean.f }
}

# A loss may hide a NaN, as `fmin` does.
fn _loss(y: f32, f: f32) -> f32 { return where(isfinite(f), loss(y, f), nan) }

fn _derivative(y: f32, f: f32) -> f32 { return grad(loss(y, f), f) }

# A loss with a corner at `y`, such as the absolute error, is treated as the parabola that touches it
# at `f`. That is iteratively reweighted least squares.
fn _curvature(y: f32, f: f32) -> f32 {
    if IS_LEAST_SQUARES { return 2 }
    let secant = if loss(y, y) == 0 { _derivative(y, f) / (f - y) } else { 0 }
    return fmax(fmax(secant, 0), grad(_derivative(y, f), f))
}

# Takes some steps of Levenberg and Marquardt's method, and gives each tree's mean loss after them.
fn fit(in code: i16[count, TOKENS], constants: f32[count, COEFFICIENTS], losses: f32[count],
    in x: f32[rows, _], in y: f32[rows], in weights: f32[rows], iterations: i32) {
    var sums: f32[COEFFICIENTS + 1, COEFFICIENTS + 1, count]
    var state: f32[COEFFICIENTS + 4, COEFFICIENTS + 1, count]
    for _ in 0..iterations {
        parallel k in 0..count, i in 0..rows {
            var slope: f32[COEFFICIENTS]
            let f = value_and_grad(interpret(P, code[k], x[i], constants[k]), constants[k], slope)
            let weight = weights[i]
            add_row(sums, state, k, slope,
                weight * _loss(y[i], f), weight * _derivative(y[i], f), weight * _curvature(y[i], f))
        }
        take_steps(sums, state, constants)
    }
    losses = 0
    parallel k in 0..count, i in 0..rows {
        losses[k] += weights[i] * _loss(y[i], interpret(P, code[k], x[i], constants[k]))
    }
    keep_best(state, constants, losses)
}
