in x: i64[n, 2]             # given: x = [[6, 3], [1, 0]]
in code: u64[m, 3]          # given[divides]: code = [[0, 1, 2]]
                            # given[wide]: code = [[0, 1, 0x1_0000_0002]]
out y: i64[m, n]
primitives P = [//]
# trap[divides]: division by zero (item [0, 1])
# trap[wide]: row 0 of `code` has a bad token at position 2 (item [0, 0])
parallel k in 0..m, i in 0..n { y[k, i] = interpret(P, code[k], x[i]) }
