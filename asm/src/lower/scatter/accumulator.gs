# Adds floats to an array's elements, its targets, so that the order of the additions does not matter.
#
# A float is an integer times the least subnormal. Items add that integer, in base 2^32, to 64-bit
# words of scratch memory. A later stage rounds each target's total, adds it to the target, and leaves
# the words at zero again.
#
# The words lie in planes, each with one word for each target. Values of like size reach only one or
# two planes, so the others take no room in any cache. A mark has a bit for each plane that a group of
# targets has used, and the later stage reads only those.
#
# Lowering replaces `number` by the targets' type, and each `extern fn` by one unchecked instruction.
# It also frees each `while` of its cost in fuel, which it cannot do for a `for`.

extern fn rows() -> i32
extern fn marks() -> i32
extern fn shape_words(planes: i32, rows: i32, lanes: i32)
extern fn shape_marks(count: i32)

# Each of these gives the old value.
extern fn add_word(at: i64, value: i64) -> i64
extern fn or_word(at: i64, value: i64) -> i64
extern fn or_mark(at: i32, value: i32) -> i32
extern fn add_target(at: i64, value: number) -> number

extern fn read_word(at: i64) -> i64
extern fn read_mark(at: i32) -> i32
extern fn read_target(at: i64) -> number
extern fn write_word(at: i64, value: i64)
extern fn write_mark(at: i32, value: i32)
extern fn write_target(at: i64, value: number)

const DIGIT: i64 = 0xFFFFFFFF

# A plane is rows of 32 words. A group is one column of 2^bits rows, so that the items which total
# neighbouring groups read neighbouring words. A small array has small groups, to fill a GPU.
fn group_bits(row_count: i32) -> i32 { return clamp(19 - clz(row_count), 0, 5) }

# An `f64` reaches three planes at once, so four are interleaved, for one access to memory to fetch.
const INTERLEAVED_f32 = 1
const INTERLEAVED_f64 = 4

fn word_of(plane: i32, target: i64) -> i64 {
    let within = plane & INTERLEAVED_number - 1
    return i64(plane - within) * i64(rows()) * 32 + target * INTERLEAVED_number + within
}

fn add_to_plane(plane: i32, target: i64, amount: i64) -> i64 {
    let old = add_word(word_of(plane, target), amount)
    if old == 0 {
        let group = i32(target >> 5) >> group_bits(rows())
        let _ = or_mark(group << 5 | i32(target) & 31, 1 << plane)
    }
    return old
}

# Gives a word, and clears it. `used` is its group's mark.
fn take(plane: i32, target: i64, used: i32) -> i64 {
    var word: i64 = 0
    if (used >> plane & 1) != 0 {
        word = read_word(word_of(plane, target))
        if word != 0 { write_word(word_of(plane, target), 0) }
    }
    return word
}

# A sum that is being put together from its lowest digit up. Digits are signed, from -2^31 to 2^31, so
# the highest that is not zero gives its size. That is `digit`, at `place`. `rest` is all that lies
# below it, in units of 2^-62.
struct Total { carry: i64, digit: i64, place: i32, rest: i64 }

# Sets the lowest bit if any are lost, so that a later rounding is as good as the only one.
fn shift_to_odd(value: i64, count: i32) -> i64 {
    let kept = value >> count
    return kept | i64(kept << count != value)
}

fn append(inout total: Total, place: i32, word: i64) {
    let low = (word & DIGIT) + total.carry
    let digit = i64(i32(low))
    total.carry = (word >> 32) + (low - digit >> 32)
    if digit != 0 {
        let below = (total.digit << 30) + shift_to_odd(total.rest, 32)
        total.rest = shift_to_odd(below, 32 * (place - total.place - 1))
        total.digit = digit
        total.place = place
    }
}

fn power_of_two(exponent: i32) -> f64 { return f64_from_bits(u64(exponent + 1023) << 52) }

# `least` is the exponent of the least subnormal.
fn rounded(total: Total, least: i32) -> number {
    let width = 64 - i32(clz(abs(total.digit)))
    let leading = (total.digit << 62 - width) + shift_to_odd(total.rest, width)
    let exponent = least + 32 * total.place + width - 62
    let half = exponent >> 1
    return number(f64(number(leading)) * power_of_two(half) * power_of_two(exponent - half))
}

# An `f32` has eight digits, and a ninth takes carries. Each has a plane, so the sum is exact.
const PLANES_f32 = 9
const LEAST_f32 = -149

# A value fits one word, whatever its shift. Whoever makes a word wrap carries to the next.
fn add_f32(target: i64, value: f32) {
    let magnitude = i32(to_bits(value)) & 0x7FFFFFFF
    let shift = max(magnitude >> 23, 1) - 1
    let significand = magnitude - (shift << 23)
    var amount = i64(where(value < 0, -significand, significand)) << (shift & 31)
    var plane = shift >> 5
    while true {
        let old = add_to_plane(plane, target, amount)
        let new = old + amount
        if ((old ^ new) & (amount ^ new)) >= 0 { break }
        if plane == PLANES_f32 - 1 { break }
        amount = (amount >> 63 | 1) << 32
        plane += 1
    }
}

fn total_f32(target: i64, used: i32) -> Total {
    var total = Total(carry = 0, digit = 0, place = 0, rest = 0)
    var plane = i32(ctz(used))
    while (used >> plane != 0) | (total.carry != 0) {
        append(total, plane, take(plane, target, used))
        plane += 1
    }
    return total
}

# An `f64` has 66 digits, of which a target keeps the highest that any of its values has, and the three
# below. The digit at `place` goes to the plane `place % 4`, and displaces any lower one. A word's low
# 16 bits are a tag that says which digit it holds, and the other 48 are the sum. Four more planes
# count how often those sums have wrapped.
const PLANES_f64 = 8
const LEAST_f64 = -1074
const TAG: i64 = 0xFFFF

# In unary, so that an atomic `or` keeps the greater.
fn tag_of(place: i32) -> i64 { return (1 << (place >> 2)) - 1 }

# Adds `amount` to a word, and gives the old word. If that had another tag, this leaves in `amount`
# and `tag` what must be added next, and otherwise an amount of 0. No item waits for another: each
# takes back its own misplaced additions, unless the tag has risen again and so made that needless.
fn attempt(plane: i32, target: i64, inout amount: i64, inout tag: i64) -> i64 {
    let old = add_to_plane(plane, target, amount << 16)
    if (old & TAG) < tag {
        # Whoever raises the tag subtracts the sum that was there.
        let displaced = or_word(word_of(plane, target), tag)
        if (displaced & TAG) < tag { amount -= displaced >> 16 }
    } else {
        amount = where((old & TAG) == tag, 0, -amount)
        tag = old & TAG
    }
    return old
}

fn add_digit(place: i32, target: i64, digit: i64) {
    var amount = digit
    var tag = tag_of(place)
    while amount != 0 {
        let added = amount
        let old = attempt(place & 3, target, amount, tag)
        var wraps = (old >> 16) + added + (1 << 47) >> 48
        var wrapped_tag = old & TAG
        while wraps != 0 { let _ = attempt(place & 3 | 4, target, wraps, wrapped_tag) }
    }
}

fn add_f64(target: i64, value: f64) {
    let magnitude = i64(to_bits(value)) & 0x7FFFFFFFFFFFFFFF
    let shift = max(i32(magnitude >> 52), 1) - 1
    let significand = magnitude - (i64(shift) << 52)
    var place = shift >> 5
    var digit = significand << (shift & 31) & DIGIT
    var higher = significand >> 32 - (shift & 31)
    while (digit | higher) != 0 {
        add_digit(place, target, where(value < 0, -digit, digit))
        digit = higher & DIGIT
        higher >>= 32
        place += 1
    }
}

fn total_f64(target: i64, used: i32) -> Total {
    var highest = 3
    var plane = 4
    while plane > 0 {
        plane -= 1
        highest max= 4 * i32(popcount(read_word(word_of(plane, target)) & TAG)) + plane
    }
    var total = Total(carry = 0, digit = 0, place = 0, rest = 0)
    var place = highest - 3
    while (place <= highest) | (total.carry != 0) {
        let unread = where(place <= highest, used, 0)
        let sum = take(place & 3, target, unread)
        let wraps = take(place & 3 | 4, target, unread)
        append(total, place, where((sum & TAG) == tag_of(place), sum >> 16, 0))
        total.carry += where((wraps & TAG) == tag_of(place), wraps & ~TAG, 0)
        place += 1
    }
    return total
}

# Lowering uses the three functions below.

fn shape(targets: i64) {
    # A negative size is refused.
    let row_count = where(targets < 1 << 35, i32(targets + 31 >> 5), -1)
    shape_words(PLANES_number, row_count, 32)
    shape_marks((row_count - 1 >> group_bits(row_count)) + 1 << 5)
}

fn add(target: i64, value: number) {
    if (0 < abs(value)) & (abs(value) < inf) {
        add_number(target, value)
    } else {
        # Zeros, infinities and NaNs give the same in any order.
        let _ = add_target(target, value)
    }
}

fn finish() {
    let row_count = rows()
    let bits = group_bits(row_count)
    parallel mark in 0..marks() {
        let used = read_mark(mark)
        if used == 0 { continue }
        write_mark(mark, 0)
        var row = mark >> 5 << bits
        let end = min(row + (1 << bits), row_count)
        while row < end {
            let target = i64(row) << 5 | i64(mark & 31)
            let total = total_number(target, used)
            if total.digit != 0 {
                let old = read_target(target)
                if isfinite(old) { write_target(target, old + rounded(total, LEAST_number)) }
            }
            row += 1
        }
    }
}

shape(0)
add(0, 0)
finish()
