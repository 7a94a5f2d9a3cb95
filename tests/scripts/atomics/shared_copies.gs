# Compiled code updates an array's first elements in shared memory. The keys reach past those, and
# each array has its own operation and width.
param n = 3000
param bins = 1500
out counts: i32[bins]       # expect: sum(counts) = 3000
                            # expect: counts[0] = 2
                            # expect: counts[1499] = 2
out wide: i64[bins]         # expect: wide[7] = 2199023255552
out most: f32[bins]         # expect: most[7] = 1501
out masks: u32[3]           # expect: masks = [4294967294, 4294967293, 4294967291]

parallel k in 0..3 { masks[k] = 0xFFFFFFFF }
parallel i in 0..n {
    let key = i * 7 % bins
    counts[key] += 1
    wide[key] += i64(1) << 40
    most[key] max= f32(i)
    if key < 3 { masks[key] &= ~(u32(1) << key) }
}
