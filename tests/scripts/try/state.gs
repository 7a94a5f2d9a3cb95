# A call that fails leaves its generator as it was, and keeps what it wrote to a private array.
fn draw(r: Rng, notes: i32[1], fails: bool) -> u32 {
    notes[0] += 1
    let bits = r.bits()
    assert(not fails)
    return bits
}
out same: bool[2]       # expect: same = [true, true]
out noted: i32[2]       # expect: noted = [1, 1]
parallel i in 0..2 {
    var r = rng(1, 5)
    var other = rng(1, 5)
    var notes: i32[1]
    let first = try draw(r, notes, i == 0) else r.bits()
    same[i] = first == other.bits() and r.bits() == other.bits()
    noted[i] = notes[0]
}
