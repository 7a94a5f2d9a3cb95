# What the caller chooses. `SymbolicRegressor` writes its own version of this file, from its
# `primitives`, `loss` and `max_size`.

fn inv(a: f32) -> f32 { return 1 / a }
fn square(a: f32) -> f32 { return a * a }

# The first four are always there. The caller's own functions come last, from `FIRST_OWN`.
primitives P = [+, *, inv, square, sqrt, exp, log, sin, cos]
const FIRST_OWN = 9

const IS_LEAST_SQUARES = true
fn loss(y: f32, prediction: f32) -> f32 { return (y - prediction) ** 2 }

# The most nodes and coefficients that a tree can hold.
const LEN = 64
const COEFFICIENTS = 24
