# A tree that the fuel cannot pay for fails only where it is interpreted.
# fuel: 10
primitives P = [+, sin]
const code: i32[2, 12] = [[2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2]]
const x: f32[1] = [1]
out y: f32[2]   # expect: y = [1, -1]
parallel k in 0..2 { y[k] = try interpret(P, code[k], x) else -1 }
