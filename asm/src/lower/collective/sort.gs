# A stable radix sort, a byte at a time from the lowest. `Word` stands for the unsigned type that is
# as wide as a key, and `has_values` for whether values move with the keys.
#
# Each item takes a chunk of the keys. A pass counts each chunk's digits, scans those counts to find
# where they go, and moves the keys there. The JIT and the CPU tier have code of their own for the
# first and the last of those steps.

inout keys: Key[n]
inout values: Value[m]
var spare_keys: Key[n]
var spare_values: Value[m]

const DIGITS = 256
# A chunk has from 1 to 15 times this many keys: as few as leave about 1,024 chunks. With an odd
# limit, a CPU's chunks do not compete for the same lines of its cache.
const SHORTEST = 256
const MOST_CHUNKS = 2048
fn chunk_length(count: i32) -> i32 { return SHORTEST * clamp(count >> 18, 1, 15) }

let most_chunks = max(min(n // SHORTEST, MOST_CHUNKS), n // (15 * SHORTEST)) + 1
var counts: i32[DIGITS * most_chunks]
var starts: i32[DIGITS * most_chunks]

# Tells the tiers that the stage is a step of a pass: the one that moves the keys, or else the count.
extern fn note_step(moves: bool, count: i32, length: i32, chunks: i32, shift: i32)

# An unsigned number that sorts as the key should.
fn ordered(key: KeyNumber) -> Word { ORDERED }

fn digit(key: KeyNumber, shift: i32) -> i32 { return i32(ordered(key) >> shift & DIGITS - 1) }

fn exchange() {
    swap(keys, spare_keys)
    if has_values { swap(values, spare_values) }
}

fn pass(count: i32, shift: i32) {
    let length = chunk_length(count)
    let chunks = (count - 1) // length + 1
    parallel disjoint chunk in 0..chunks {
        note_step(false, count, length, chunks, shift)
        let first = chunk * length
        var seen: i32[DIGITS]
        for j in 0..min(length, count - first) { seen[digit(keys[first + j], shift)] += 1 }
        for d in 0..DIGITS { counts[d * chunks + chunk] = seen[d] }
    }
    scan(counts, starts, count = DIGITS * chunks)
    parallel disjoint chunk in 0..chunks {
        note_step(true, count, length, chunks, shift)
        let first = chunk * length
        var next: i32[DIGITS]
        for d in 0..DIGITS { next[d] = starts[d * chunks + chunk] }
        for j in 0..min(length, count - first) {
            let key = keys[first + j]
            let d = digit(key, shift)
            let to = next[d]
            next[d] = to + 1
            spare_keys[to] = key
            if has_values { spare_values[to] = values[first + j] }
        }
    }
    exchange()
}

fn main(count: i32) {
    assert(0 <= count <= n, "`keys` has no {} elements to sort: its size is {}", count, n)
    if has_values {
        assert(count <= m, "`values` has no values for {} keys: its size is {}", count, m)
    }
    # A byte that is the same in all the keys needs no pass.
    var differing: Word
    parallel i in 0..count { differing |= ordered(keys[i]) ^ ordered(keys[0]) }
    var is_exchanged = false
    var shift = 0
    while differing >> shift != 0 {
        if differing >> shift & DIGITS - 1 != 0 {
            pass(count, shift)
            is_exchanged = not is_exchanged
        }
        shift += 8
    }

    # Only the caller's own arrays have the elements past `count`.
    if is_exchanged {
        parallel i in 0..count {
            spare_keys[i] = keys[i]
            if has_values { spare_values[i] = values[i] }
        }
        exchange()
    }
}

main(0)
