in a: i32[n]            # given: a = [4, 0, 1, 3, -1]
const TABLE = [10, 20, 30, 40]

fn inner(k: i32) -> i32 { return TABLE[k] // k }
fn outer(k: i32) -> vec2 {
    assert(k != 1)
    return vec2(inner(k), k)
}
fn guarded(k: i32) -> i32 { return 100 // ((try inner(k) else 13) - 20) }

out y: vec2[n]          # expect: y = [[-1, -1], [-1, -1], [-1, -1], [13, 3], [-1, -1]]
out nested: i32[n]      # expect: nested = [-15, -15, 7, -15, -15]
out chained: i32[n]     # expect: chained = [13, 20, 20, 13, 15]
parallel i in 0..n {
    y[i] = try outer(a[i]) else -1
    nested[i] = try guarded(a[i]) else 7
    chained[i] = try inner(a[i]) else try inner(abs(a[i] - 1)) else 0
}
print("{} {}", try inner(0) else -1, try inner(2) else -1)      # prints: -1 15
