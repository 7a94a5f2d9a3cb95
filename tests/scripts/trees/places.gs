# A tree may be private, constant, an item's own, picked by the data, or read by top-level code.
in x: i32[n, 2]         # given: x = [[7, 2], [9, 4], [1, 1]]
in pick: i32[n]         # given: pick = [1, 0, 1]
primitives P = [+, -, //, neg, <]
const TREES: u8[2, 4] = [[1, 5, 6, 0], [3, 2, 5, 6]]

out picked: i32[n]      # expect: picked = [-3, 5, -1]
parallel i in 0..n { picked[i] = interpret(P, TREES[pick[i]], x[i]) }

out private: i32[n]     # expect: private = [9, 5, 1]
parallel i in 0..n {
    var tree: i32[3] = [0, 5, 6]
    tree[0] = i
    private[i] = interpret(P, tree, x[i])
}

var rows: i64[n, 3]
out own: i32[n]         # expect: own = [1, 1, 0]
parallel i in 0..n {
    rows[i, 0] = 4; rows[i, 1] = 6; rows[i, 2] = 5
    own[i] = interpret(P, rows[i], x[i])
}

fn value(tree: u8[_], row: i32[_]) -> i32 { return interpret(P, tree, row) }
out first: i32          # expect: first = 5
first = value(TREES[0], x[0])
out total: i32          # expect: total = -6
parallel i in 0..n { total += value(TREES[1], x[i]) }

print("{} {} {} {} {}", P.size, P.arity(0), P.arity(3), P.arity(5), P.arity(-1))   # prints: 5 2 1 0 0
