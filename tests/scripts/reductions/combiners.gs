# Each combiner starts from its own identity, in each type.
param n = 45
out int: i32[6]         # expect: int = [-990, 100, -100, 64, 63, 44]
out word: u32[3]        # expect: word = [4294966261, 4000000000, 4000000044]
out long: i64[2]        # expect: long = [4252017623040, -5000000000]
out wide: u64[2]        # expect: wide = [0xFFFF_FFFF_FFFF_FFD3, 0x1FFF_FFFF_FFFF]
out flags: bool[3]      # expect: flags = [true, true, true]
out centre: vec3        # expect: centre = [990, 45, -90]

int[1] = 1000; int[2] = -1000; int[3] = -1
word[1] = 0xFFFF_FFFF; long[1] = -9000000000; wide[0] = 0xFFFF_FFFF_FFFF_FFFF; flags[0] = true
parallel i in 0..n {
    int[0] -= i; int[1] min= 100 + i; int[2] max= -100 - i
    int[3] &= 64 + i; int[4] |= i; int[5] ^= i
    word[0] += ~u32(i); word[1] min= 4000000000 + u32(i); word[2] max= 4000000000 + u32(i)
    long[0] += i64(i) << 32; long[1] max= -5000000000 - i64(i)
    wide[0] min= ~u64(i); wide[1] |= u64(1) << u64(i)
    flags[0] &= i >= 0; flags[1] |= i == 44; flags[2] ^= true
    centre += vec3(f32(i), 1.0, -2.0)
}
