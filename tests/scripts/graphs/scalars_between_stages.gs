# Every width of element, a private array, a function and heavy operations, between stages.
out bytes: i8[2]        # expect: bytes = [-128, -3]
out halves: u16[2]      # expect: halves = [65535, 3]
out flags: bool[2]      # expect: flags = [true, false]
out angle: f64          # expect: angle = 0.654289790497779 within 1e-12
out picked: i32         # expect: picked = 6
fn larger(a: i32, b: i32) -> i32 {
    for tries in 0..3 { if a + tries > b + tries { return a } }
    return b
}
angle = 1
for iteration in 1..=3 {
    parallel i in 0..2 { bytes[i] -= 1; halves[i] += 1 }
    bytes[0] = bytes[0] * 20
    halves[0] = halves[0] * 300
    flags[iteration % 2] = bytes[1] == -2
    var seen: i32[4]
    seen[iteration] += iteration
    picked += larger(seen[iteration - 1], seen[iteration])
    angle = cos(angle)
}
