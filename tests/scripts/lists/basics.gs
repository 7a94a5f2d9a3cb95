struct Hit { at: vec2, id: i32 }
in x: i32[h, w]             # given: x = [[1, 0, 300], [0, 4, 0]]
out hits: Hit[..h * w]      # expect: hits.at = [[9, 9], [0, 0], [2, 0], [1, 1]]
                            # expect: hits.id = [9, 1, 300, 4]
out none: f32[..3]          # expect: none = zeros(0)
out sorted: i32[..6]        # expect: sorted = [-1, 0, 1, 4]
out sum: i32                # expect: sum = 4
hits.push(Hit(at = vec2(9), id = 9))
parallel r in 0..h, c in 0..w {
    assert(len(hits) == 1)
    if x[r, c] != 0 { hits.push(Hit(at = vec2(c, r), id = x[r, c])) }
}
none.push(1)
none.clear()

var next: i32[..6]
parallel i in 0..len(hits) {
    var stack: i32[..2]
    stack.push(-1)
    stack.push(hits[i].id % 5 - i % 2)
    next.push(stack[len(stack) - 1 - i32(i == 2)] + i32(i == 1) - 3 * i32(i == 3))
}
swap(next, sorted)
assert(len(next) == 0)
sort(sorted)
fn total(a: i32[n]) -> i32 {
    var all = 0
    parallel i in 0..n { all += a[i] }
    return all
}
sum = total(sorted)
