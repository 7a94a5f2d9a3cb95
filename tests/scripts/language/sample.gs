in image: f32[h, w]     # given: image = [[0, 4], [8, 12]]
in colour: vec2[1, 2]   # given: colour = [[[0, 10], [1, 20]]]
in bytes: u8[2, 1, 2]   # given: bytes = [[[0, 0]], [[100, 200]]]
in uv: vec2[n]
# given: uv = [[0.25, 0.25], [0.75, 0.25], [0.5, 0.5], [0.375, 0.75], [-3, 0.5], [inf, 1], [nan, 0]]
out y: f32[n]           # expect: y = [0, 4, 6, 9, 4, 12, nan]
out c: vec2             # expect: c = [0.5, 15]
out b: f32              # expect: b = 125
parallel i in 0..n { y[i] = sample(image, uv[i]) }
c = sample(colour, vec2(0.5))
b = sample(bytes[1], vec2(0.375, 0))
