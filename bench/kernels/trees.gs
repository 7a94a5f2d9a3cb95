# The squared error of each of many trees.
in x: f32[n, d]
in y: f32[n]
in code: i16[m, len]
in constants: f32[m, c]
out loss: f32[m]

primitives P = [+, -, *, /, sin, cos]

parallel k in 0..m, i in 0..n {
    loss[k] += (interpret(P, code[k], x[i], constants[k]) - y[i]) ** 2
}
