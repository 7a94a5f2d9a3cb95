# scale: huge
# One addition after another would stop at 2^24.
out h: f32[2]           # expect: h = [20000000, 20000000]
parallel i in 0..20000000, k in 0..2 { h[k] += 1 }
