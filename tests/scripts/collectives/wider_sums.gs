in bytes: u8[n]         # given: bytes = [200, 200, 1]
in floats: f32[n]       # given: floats = [16777216, 1, 1]
out words: u32[n]       # expect: words = [0, 200, 400]
out doubles: f64[n]     # expect: doubles = [0, 16777216, 16777217]
out list: i16[..8]      # expect: list = [0, 200, 400]
scan(bytes, words)
scan(floats, doubles)
scan(bytes, list)
