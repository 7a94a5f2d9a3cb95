# The words are from a separate Philox4x32-10, in Python, that gives Random123's known answers.
param seed: u64 = 0x123456789ABCDEF0
param minus = -1
out words: u32[2, 6]
# expect: words = [[0x092C9B44, 0x78384BC0, 0xC9FB80BE, 0x2B3BE4DD, 0x392FD6B2, 0x26FC076C],
#     [0x389D999A, 0x609CF517, 0x0570BB00, 0x99B16EDC, 0xEACE5522, 0xA93BE4CF]]
out firsts: u32[4]      # expect: firsts = [0xC3A19C70, 0xC3A19C70, 0x08457763, 0xCA2833CA]
out single: f32         # expect: single = 0.39019907
out double: f64         # expect: double = 0.2501284738880989
out normal: f32         # expect: normal = -0.011154123 within 1e-6
out normal64: f64       # expect: normal64 = -0.8658536339033812 within 1e-14

fn draw(r: Rng) -> u32 { return r.bits() }
fn fill(row: u32[n], r: Rng) {
    for j in 1..n { row[j] = draw(r) }
}
parallel i in 0..2 {
    var r = rng(seed, i)
    words[i, 0] = r.bits()
    fill(words[i], r)
}

firsts[0] = rng(minus, minus - 1).bits()
firsts[1] = draw(rng(-1, -2))
firsts[2] = rng(7, 5 << 32 | 3).bits()
firsts[3] = rng(7, u32(minus)).bits()
var r = rng(7, 3)
single = r.uniform(); double = r.uniform64(); normal = r.normal(); normal64 = r.normal64()
