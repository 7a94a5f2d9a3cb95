# What mixes without a cast.
param i = -3
param u: u32 = 4000000000
param l: i64 = 1
param ul: u64 = 1
param x = 0.5
param d: f64 = 0.5
out signed: i64[3]      # expect: signed = [-2, 4000000001, -3]
out unsigned: u64       # expect: unsigned = 4000000001
out single: f32[3]      # expect: single = [-2.5, 1.5, -3]
out double: f64         # expect: double = 4000000000.5
out bits: u32[3]        # expect: bits = [0, 0, 500000000]
out casts: i32[4]       # expect: casts = [-294967296, 1, 0, 1]

signed[0] = i + l; signed[1] = u + l; signed[2] = i
unsigned = u + ul
single[0] = i + x; single[1] = l + x; single[2] = i
double = u + d
bits[0] = u << i; bits[1] = u >> -1; bits[2] = u >> -i
casts[0] = i32(u); casts[1] = i32(x > 0); casts[2] = i32(bool(i + 3)); casts[3] = i32(bool(d))
