# Private arrays of over 1 KiB, which a compiled kernel keeps in scratch memory: of each size of
# element, in a library's function, and in bodies that neighbouring items call at once.
use "../libraries/lib/large.gs"

# body: f = { var a: u8[1100]; a[k] = 3; a[1099 - k] += 4; return i32(a[k]) + a[1099 - k] + a[k + 40] }
# body: f = { var a: i64[9]; a[k % 9] = -1; return i32(a[k % 9] + a[(k + 1) % 9]) }
extern fn f[2](k: i32) -> i32

out bytes: i32      # expect: bytes = 780
out halves: i32     # expect: halves = -780
out wide: f64       # expect: wide = 390
out parts: f32      # expect: parts = 820
out called: i32     # expect: called = 120
out digits: u32     # expect: digits = 2040

parallel i in 0..40 {
    var a: u8[41]; var b: i16[43]; var c: f64[45]; var d: vec3[50]
    a[i] = i; b[i + 1] = -i; c[i + 2] = f64(i) / 2; d[i] = vec3(1, 2, i)
    called += f[i % 2](i)
    digits += checked(4213 + u32(a[40]), 4)
    for j in 0..41 { bytes += a[j]; halves += b[j + 1]; wide += c[j + 2] }
    parts += d[i].x + d[i].z + d[i + 1].y
}
