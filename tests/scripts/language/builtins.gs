in x: f32[n]            # given: x = [-2.5, -0.0, 0.25, 3.5, inf, nan]
out signs: f32[n]       # expect: signs = [-1, 0, 1, 1, 1, nan]
out fracts: f32[n]      # expect: fracts = [0.5, 0, 0.25, 0.5, nan, nan]
out clamped: f32[n]     # expect: clamped = [-1, -0.0, 0.25, 1, 1, nan]
out steps: f32[n]       # expect: steps = [0, 0, 1, 1, 1, 1]
out smooth: f32[n]      # expect: smooth = [0, 0, 0.15625, 1, 1, nan]
out mixed: f32[n]       # expect: mixed = [-3, 2, 2.5, 9, nan, nan]
out rounded: vec4[n]    # expect: rounded[0] = [-3, -2, -2, -2]
                        # expect: rounded[3] = [3, 4, 3, 4]
out kinds: i32[n]       # expect: kinds = [4, 4, 4, 4, 2, 1]
parallel i in 0..n {
    let v = x[i]
    signs[i] = sign(v); fracts[i] = fract(v); clamped[i] = clamp(v, -1, 1)
    steps[i] = step(0.25, v); smooth[i] = smoothstep(0, 1, v); mixed[i] = mix(2, 4, v)
    rounded[i] = vec4(floor(v), ceil(v), trunc(v), round(v))
    kinds[i] = i32(isnan(v)) + 2 * i32(isinf(v)) + 4 * i32(isfinite(v))
}

param k = -12
out whole: i32[10]      # expect: whole = [12, -1, -5, -12, -12, 29, 0, 2, 7, -23]
whole[0] = abs(k); whole[1] = sign(k); whole[2] = clamp(k, -5, 5); whole[3] = floor(k)
whole[4] = fmin(k, 0); whole[5] = popcount(k); whole[6] = clz(k); whole[7] = ctz(k)
whole[8] = max(k, 7, 3); whole[9] = fma(k, 2, 1)

out bits: u32           # expect: bits = 0x3E800000
out back: f64[3]        # expect: back = [0.25, 1, -3]
bits = to_bits(x[2])
back[0] = f64(f32_from_bits(bits)); back[1] = f64_from_bits(0x3FF0_0000_0000_0000)
back[2] = copysign(3, k)
