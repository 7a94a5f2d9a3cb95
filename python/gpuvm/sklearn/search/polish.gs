# Fits the coefficients of finished formulas. `SymbolicRegressor` compiles this, and the libraries
# that it uses, in double precision.

use "bounds.gs"
use "fitting.gs"

in x: f32[rows, inputs]
in y: f32[rows]
in weights: f32[rows]
in box: Interval[inputs]
inout trees: Node[count, LEN]
param iterations: i32
out losses: f32[count]
out risks: f32[count]

var code: i16[count, TOKENS]
var constants: f32[count, COEFFICIENTS]

parallel k in 0..count { encode(trees[k], inputs, code[k], constants[k]) }
fit(code, constants, losses, x, y, weights, iterations)
parallel k in 0..count {
    take_constants(trees[k], constants[k])
    risks[k] = risk(trees[k], box, Interval(low = -inf, high = inf))
}
