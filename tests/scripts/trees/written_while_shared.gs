in x: f32[n, 2]
inout code: i32[m, 8]
out y: f32[m, n]
primitives P = [+]
parallel k in 0..m, i in 0..n {
    y[k, i] = interpret(P, code[k], x[i])   # error: cannot also write that array
    code[k, i] = 0
}
