# `argmin` and `argmax`. `EXTREME` stands for `min` or `max`, `IDENTITY` for its identity, and
# `Number` for the type that an element is read as. As in NumPy, a NaN is the extreme if there is one.

in a: Element[n]

const ROWS = 64
var extremes: Number[where(is_wide, n // ROWS + 1, 0)]

# An unsigned number that sorts as the element should, with NaNs last.
fn ordered(key: Number) -> Word { ORDERED }

# An element of 32 bits fits a word together with its index, so one reduction finds both.
fn in_one_pass(count: i32) -> i32 {
    var best = ~u64(0)
    parallel i in 0..count {
        let x = Number(a[i])
        let rank = where(is_max, ~ordered(x), ordered(x))
        best min= u64(where(x != x, 0, rank)) << 32 | u64(u32(i))
    }
    return i32(best & 0x7FFFFFFF)
}

# The elements are taken as a table, whose rows may overlap. One pass finds the extreme of each column,
# and only the columns that have the extreme of all are searched.
fn by_columns(count: i32) -> i32 {
    let columns = min(count // ROWS + 1, count)
    let last_row = count - columns
    var best: Number = IDENTITY
    parallel column in 0..columns {
        var own: Number = IDENTITY
        for row in 0..ROWS { own EXTREME= Number(a[min(row * columns, last_row) + column]) }
        extremes[column] = own
        best EXTREME= own
    }
    var first = count
    parallel column in 0..columns {
        if ordered(extremes[column]) != ordered(best) { continue }
        for row in 0..ROWS {
            let i = min(row * columns, last_row) + column
            first min= where(ordered(Number(a[i])) == ordered(best), i, count)
        }
    }
    return first
}

fn main(count: i32) -> i32 {
    assert(count != 0, "`a` is empty, so it has no `argEXTREME`")
    assert(0 < count <= n, "`a` has no {} elements to search: its size is {}", count, n)
    return if is_wide { by_columns(count) } else { in_one_pass(count) }
}

let _ = main(0)
