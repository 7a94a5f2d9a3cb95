# scale: large
const N = 40_000
out uniform: vec2       # expect: uniform = [0.5, 0.3333] within 0.006
out normal: vec4        # expect: normal = [0, 1, 0, 3] within 0.15
parallel i in 0..N {
    var r = rng(2024, i)
    let u = r.uniform(); let z = r.normal()
    uniform += vec2(u, u ** 2) / N
    normal += vec4(z, z ** 2, z ** 3, z ** 4) / N
}
