param three = 3
out y: i32[11]          # expect: y = [15, 9, 36, 4, 0, 1728, 0, 15, 15, 96, 1]
out z: f32[3]           # expect: z = [4, 3, 12]
for i in 0..11 { y[i] = 12 }
for i in 0..3 { z[i] = 12 }
y[0] += three; y[1] -= three; y[2] *= three; y[3] //= three; y[4] %= three; y[5] **= three
y[6] &= three; y[7] |= three; y[8] ^= three; y[9] <<= three; y[10] >>= three
z[0] /= three; z[1] min= three; z[2] max= three
