# A function's updates join the item's own total, in order. At 2^24 an f32 drops a lone 1, so any
# other grouping gives another sum.
in x: f32[n]            # given: x = [16777216, 1, 1, 1]
out sum: f32            # expect: sum = 16777218
out own: f32            # expect: own = 16777218
out rows: f32[2, 2]     # expect: rows = [[16777218, 0], [0, 16777218]]
out same: f32[2]        # expect: same = [0, 16777216]
out iterations: f32[2]  # expect: iterations = [16777218, 16777218]
out seen: bool          # expect: seen = true

fn add(v: f32) { sum += v; seen |= v == 1 }
parallel i in 0..n { add(x[i]) }

fn ones(count: i32) -> i32 {
    for j in 0..9 {
        if j == count { return j }
        own += 1.0
    }
    return 9
}
parallel i in 0..2 {
    if i == 0 { own += 16777216.0 }
    if ones(2) == 2 { continue }
    own += 1000.0
}

fn put(row: f32[size], j: i32, v: f32) { row[j] += v }
fn diagonal(k: i32, v: f32) { put(rows[k], k, v) }
parallel k in 0..2, i in 0..n { diagonal(k, x[i]) }

# Two names for one element share its total.
fn both(a: i32, b: i32) { same[a] += 1.0; same[b] += 1.0; same[b] += 1.0 }
parallel i in 0..1 { same[1] += 16777216.0; both(1, 1) }

for iteration in 0..2 {
    parallel i in 0..n { put(iterations, iteration, x[i]) }
}
