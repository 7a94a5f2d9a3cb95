# Bounds at the ends of their types, and stages with no items between those with some.
out count: i32          # expect: count = 18
out last: u64           # expect: last = 18446744073709551615
out least: i64          # expect: least = -9223372036854775808
for iteration in 0..2 {
    let top = u64(0xFFFFFFFFFFFFFFFF)
    parallel i in top - u64(iteration + 1)..=top { count += 1; last max= i }
    parallel i in 5..iteration { count += 100 }
    let bottom = -i64(0x7FFFFFFFFFFFFFFF) - 1
    parallel i in bottom..bottom + iteration + 1 { count += 1; least min= i }
    parallel i in -2 - iteration..=iteration, j in iteration..iteration { count += 1000 }
    parallel i in -3..=iteration { count += 1 }
    parallel i in u32(0xFFFFFFFF)..u32(0xFFFFFFFF) - u32(iteration) { count += 1000 }
    parallel i in 0..iteration { count += 1 }
}
