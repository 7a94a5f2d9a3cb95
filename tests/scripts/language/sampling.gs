in photo: u8[h, w, 3]   # given: photo = [[[0, 10, 20], [100, 110, 120]], [[200, 210, 220], [40, 50, 60]]]
const ROW: f32[1, 4] = [[0, 1, 2, 8]]
fn tinted(image: u8[_, _, 3], uv: vec2) -> vec3 { return sample(image, uv) / 10 }

print("{}", tinted(photo, vec2(0.5)))                       # prints: vec3(8.5, 9.5, 10.5)
print("{}", sample(photo, vec2(1.25, -0.25), wrap = true))  # prints: vec3(200.0, 210.0, 220.0)
print("{} {}", sample(ROW, vec2(0), wrap = true), sample(ROW, vec2(0)))     # prints: 4.0 0.0
print("{}", sample(ROW, vec2(-0.0625, 0), wrap = h > 1))    # prints: 6.0

# Snell's law: a sine of 0.6 becomes one of 0.3, or else 1.2, which is reflected.
out rays: vec2[2]       # expect: rays = [[0.3, -0.9539392], [0, 0]] within 1e-6
parallel i in 0..2 { rays[i] = refract(vec2(0.6, -0.8), vec2(0, 1), 0.5 + 1.5 * i) }

const CHANNELS = 2
fn middle(texels: u8[_, _, CHANNELS]) -> vec2 { return sample(texels, vec2(0.5, 0.5)) }
const texel: u8[1, 1, 2] = [[[3, 4]]]
out named: vec2     # expect: named = [3, 4]
named = middle(texel)
