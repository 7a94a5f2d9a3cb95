in x: i32[n, 2]         # given: x = [[6, 3], [1, 0], [8, 2], [9, 3], [4, 4], [5, 1], [7, 7], [0, 9], [2, 1]]
in code: i8[m, 3]       # given: code = [[0, 2, 3], [0, 2, 9], [1, 1, 2], [1, 2, 3]]
out total: i32[m]       # expect: total = [-982, -9000, -9000, 72]
primitives P = [//, +]
parallel k in 0..m, i in 0..n { total[k] += try interpret(P, code[k], x[i]) else -1000 }
