# Each generation is written by one stage and scored by the next.
in x: f64[n, 1]             # given: x = [[1], [2], [3], [4], [5], [6], [7], [8], [9]]
param generations = 4
out sums: f64[generations, 2]   # expect: sums = [[45, 45], [90, 285], [135, 2025], [180, 15333]]
primitives P = [+, *]
var code: i32[2, 16]
var next: i32[2, 16]

parallel k in 0..2 { code[k, 0] = P.size }
for generation in 0..generations {
    parallel k in 0..2, i in 0..n { sums[generation, k] += interpret(P, code[k], x[i]) }
    parallel k in 0..2, j in 0..16 {
        next[k, j] = if j == 0 { k } else if j == 1 { P.size } else { code[k, j - 2] }
    }
    swap(code, next)
}
