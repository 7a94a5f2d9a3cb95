# `=` spreads a scalar over a vector, as `+=` does, and as NumPy does over a pixel.
in grey: f32[n]     # given: grey = [0.25, 0.5]
out image: vec3[n]  # expect: image = [[0.25, 0.25, 0.25], [0.5, 0, 0]]
out v: vec2         # expect: v = [7, 7]

parallel i in 0..n { image[i] = grey[i] }
image[1].gb = 0
v = 7
