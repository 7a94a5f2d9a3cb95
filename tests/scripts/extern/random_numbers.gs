# A body draws from its caller's stream, and may make its own.
# body: draw = r.bits() + rng(1, 2).bits()
# body: draw = { for j in 0..5 { let _ = r.bits() }; return r.bits() }
extern fn draw[m](r: Rng) -> u32

parallel i in 0..5 {
    var r = rng(7, i)
    var same = rng(7, i)
    assert(draw[0](r) == same.bits() + rng(1, 2).bits())
    for j in 0..5 { let _ = same.bits() }
    assert(draw[1](r) == same.bits())
    assert(r.bits() == same.bits())
}
