# More reductions than the JIT writes out one by one, of several kinds, kept axes and types.
param n = 150
out sums: i32[34]
out wide: i64[2]
out rows: i32[3]
out harmonic: f32[2]
out least: f64
out all: bool[2]
# expect: sums[0] = 450
# expect: sums[31] = 14400
# expect: sums[33] = 15300
# expect: wide = [143988778598400, 149]
# expect: rows = [11175, 11325, 11475]
# expect: harmonic = [16.77354, -16.77354] within 1e-4
# expect: least = -149
# expect: all = [true, false]
all[0] = true; all[1] = true
parallel k in 0..3, i in 0..n {
    sums[0] += 1; sums[1] += 2; sums[2] += 3; sums[3] += 4
    sums[4] += 5; sums[5] += 6; sums[6] += 7; sums[7] += 8
    sums[8] += 9; sums[9] += 10; sums[10] += 11; sums[11] += 12
    sums[12] += 13; sums[13] += 14; sums[14] += 15; sums[15] += 16
    sums[16] += 17; sums[17] += 18; sums[18] += 19; sums[19] += 20
    sums[20] += 21; sums[21] += 22; sums[22] += 23; sums[23] += 24
    sums[24] += 25; sums[25] += 26; sums[26] += 27; sums[27] += 28
    sums[28] += 29; sums[29] += 30; sums[30] += 31; sums[31] += 32
    wide[0] += i64(i) << 32
    harmonic[0] += 1 / (i + 1)
    sums[32] += 33
    all[0] &= i < n
    rows[k] += i + k
    least min= f64(-i)
    wide[1] max= i
    harmonic[1] -= 1 / (i + 1)
    all[1] &= i != 140
    sums[33] += 34
}
