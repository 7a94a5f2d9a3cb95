# Appends the elements that a stage has left in its items' own slots.

inout is_filled: bool[blocks, 1024]
extern fn place(position: i32, block: i32, slot: i32)

# A bit for each slot, and for each 32 of those how many are filled, and how many come before.
var masks: u32[32 * blocks]
var counts: i32[32 * blocks]
var starts: i32[32 * blocks]

# Gives the list's new length.
fn main(length: i32, capacity: i32) -> i32 {
    var pushed: i64
    parallel disjoint block in 0..blocks, part in 0..32 {
        var mask: u32
        for bit in 0..32 { mask |= u32(is_filled[block, 32 * part + bit]) << bit }
        let word = 32 * block + part
        masks[word] = mask
        counts[word] = popcount(mask)
        pushed += popcount(mask)
    }
    assert(pushed <= capacity - length, "`list` is full: it has room for {}", capacity)
    scan(counts, starts)
    parallel disjoint block in 0..blocks, slot in 0..1024 {
        let word = 32 * block + slot // 32
        let mask = masks[word]
        let bit = u32(1) << slot % 32
        let position = length + starts[word] + popcount(mask & bit - 1)
        if mask & bit != 0 {
            place(position, block, slot)
            is_filled[block, slot] = false
        }
    }
    return length + i32(pushed)
}

let _ = main(0, 0)
