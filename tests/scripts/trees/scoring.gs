in x: f32[n, d]             # given: x = [[1, 2], [3, 0], [5, 4]]
in y: f32[n]                # given: y = [1, 1, 1]
# x0 + x1; pdiv(x0 * c1, x1) - c0; c0; and what follows a tree is never read.
# given[fine]: code = [[0, 6, 7, 99, -1, 0, 0], [1, 3, 2, 6, 9, 7, 8], [8, 0, 0, 0, 0, 0, 0]]
# given[large]: code = [[6, 0, 0], [0, 6, 10], [6, 0, 0]]
# given[negative]: code = [[6, 0, 0], [6, 0, 0], [4, -1, 0]]
# given[unfinished]: code = [[6, 0, 0], [0, 4, 6], [0, 0, 0]]
# given[empty]: code = zeros(3, 0)
in code: i16[m, len]
in constants: f32[m, c]     # given: constants = [[0, 0], [0.5, 4], [3, 0]]
out loss: f32[m]            # expect[fine]: loss = [72, 12.75, 12]

fn pdiv(a: f32, b: f32) -> f32 { return where(abs(b) > 1e-6, a / b, 1) }
primitives P = [+, -, *, pdiv, sin, cos]

parallel k in 0..m, i in 0..n {
    # trap[large]: row 1 of `code` has a bad token at position 2 (item [1, 0])
    # trap[negative]: row 2 of `code` has a bad token at position 1 (item [2, 0])
    # trap[unfinished]: the tree in row 1 of `code` is unfinished at position 3 (item [1, 0])
    # trap[empty]: the tree in row 0 of `code` is unfinished at position 0 (item [0, 0])
    loss[k] += (interpret(P, code[k], x[i], constants[k]) - y[i]) ** 2
}
