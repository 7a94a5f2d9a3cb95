in given: i32[4]
out x: f32[4]
out bytes: u8[4]
out k: i32[4]
parallel i in 0..4 {
    var own = 0
    atomic_add(given[i], 1)     # error: `given` is an input
    atomic_add(x[i], 1)         # error: takes an integer of 32 or 64 bits, not `f32`
    atomic_max(bytes[i], 1)     # error: not `u8`
    atomic_add(own, 1)          # error: takes an element, a result, or a variable from outside
    atomic_cas(k[i], 1)         # error: takes 3 arguments, not 2
    atomic_add(k, 1)            # error: is an array, not one value
}
