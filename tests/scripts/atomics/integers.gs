# Every combiner, on elements that hundreds of items contend for.
param n = 1000
out count: i32[3]       # expect: count = [334, 333, 333]
out debt: u32[3]        # expect: debt = [4294966962, 4294966963, 4294966963]
out least: i32[3]       # expect: least = [-999, -997, -998]
out most: u32[3]        # expect: most = [0xFFFF_FFFF, 0xFFFF_FFFE, 0xFFFF_FFFD]
out sum: i64[3]         # expect: sum = [1434519076864, 1430224109568, 1430224109568]
out lowest: i64[3]      # expect: lowest = [-4290672328704, -4282082394112, -4286377361408]
out any: u64[2]         # expect: any = [0x5555_5555_5555_5555, 0xAAAA_AAAA_AAAA_AAAA]
inout all: u32[2]       # given: all = [0xFFFF_FFFF, 0xFFFF]
                        # expect: all = [0xAAAA_AAAA, 0x5555]
out parity: i32[3]      # expect: parity = [0, 7, 7]

parallel i in 0..n {
    let bin = i % 3
    count[bin] += 1
    debt[bin] -= 1
    least[bin] min= -i
    most[bin] max= ~u32(i)
    sum[bin] += 4294967296
    lowest[bin] min= i64(-i) << 32
    any[i % 2] |= u64(1) << u64(i % 64)
    all[i % 2] &= ~(u32(1) << u32(i % 32))
    parity[bin] ^= 7
}
