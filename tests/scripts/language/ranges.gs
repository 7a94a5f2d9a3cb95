# The answers are those of Python's `range`.
fn digits(start: i32, end: i32, step: i32) -> i64 {
    var shown: i64 = 1
    for i in start..end by step { shown = 10 * shown + i }     # trap[zero]: a loop's step is 0
    return shown
}
param step: i32     # given[fine]: step = 3
                    # given[zero]: step = 0
out found: i64[6]   # expect[fine]: found = [1147, 114, 1852, 1, 1, 13]
found[0] = digits(1, 8, step)
found[1] = digits(1, 7, step)
found[2] = digits(8, 0, -step)
found[3] = digits(8, 0, step)
found[4] = digits(3, 3, -step)
found[5] = digits(3, 4, 2147483647)

out down: u32       # expect[fine]: down = 6420
for i in u32(6)..=0 by -2 { down = 10 * down + i }
out last: i32       # expect[fine]: last = 2147483647
for i in 2147483641..=2147483647 by 3 { last = i }

out y: i32[2, 6]    # expect[fine]: y = [[0, 1, 0, 3, 0, 5], [0, 11, 0, 13, 0, 15]]
parallel r in 0..2, c in 5..0 by -2 { y[r, c] = 10 * r + c }

# `break` leaves all the ranges, and `continue` goes on to the next combination.
out pairs: i64[2]   # expect[fine]: pairs = [102, 102121323]
parallel k in 0..2 {
    for i in 0..4, j in i + 1..4 {
        if i == 0 and j == 3 { continue }
        for by in 0..9 { if by == 1 { break } }
        if k == 0 and i == 1 { break }
        pairs[k] = 100 * pairs[k] + 10 * i + j
    }
}

# These span more than the type can hold.
fn count(start: i32, end: i32, step: i32) -> i32 {
    var turns = 0
    for _ in start..=end by step { turns += 1 }
    return turns
}
out spans: i32[4]   # expect[fine]: spans = [4, 5, 3, 3]
for _ in -2000000000..2000000000 by 1000000000 { spans[0] += 1 }
parallel k in 1..2 { spans[k] = count(-2000000000 * k, 2000000000, 1000000000) }
spans[2] = count(2147483647, -1, -1073741824)
for _ in -5..2147483644 + step by 1000000000 { spans[3] += 1 }

# A variable with a step tells the items apart, so these are neither atomic nor races.
inout own: u8[5]    # given: own = [1, 2, 3, 4, 5]
                    # expect[fine]: own = [4, 2, 4, 8, 6]
fn double(i: i32) { own[i] *= 2 }
parallel i in 4..=0 by -2 { own[i] += 1 }
parallel i in 0..5 by step { double(i) }
