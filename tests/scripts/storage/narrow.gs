# Narrow elements saturate, read back with their sign, and do not disturb their neighbours.
in x: i32[n]            # given: x = [-70000, -129, -1, 127, 128, 256, 70000]
out a: u8[n]            # expect: a = [0, 0, 0, 127, 128, 255, 255]
out b: i8[n]            # expect: b = [-128, -128, -1, 127, 127, 127, 127]
out c: u16[n]           # expect: c = [0, 0, 0, 127, 128, 256, 65535]
out d: i16[n]           # expect: d = [-32768, -129, -1, 127, 128, 256, 32767]
out sum: i32[n]         # expect: sum = [-32896, -257, -2, 508, 511, 894, 98684]
inout odd: u8[n]        # given: odd = full(200, 7)
                        # expect: odd = [200, 71, 200, 255, 200, 255, 200]

parallel i in 0..n { a[i] = x[i]; b[i] = x[i]; c[i] = x[i]; d[i] = x[i] }
parallel i in 0..n {
    sum[i] = a[i] + b[i] + c[i] + d[i]
    if i % 2 == 1 { odd[i] += x[i] }
}
