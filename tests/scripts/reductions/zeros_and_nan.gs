# Padding never shows: a sum of -0 stays -0. A NaN reaches the total from any item.
param n = 77
out minus: f32          # expect: minus = -0
out plus: f64           # expect: plus = 0
out idle: f32           # expect: idle = -0
out least: f32          # expect: least = -0
out most: f64           # expect: most = 0
out lost: f32[3]        # expect: lost = [nan, nan, nan]

minus = -0.0; plus = -0.0; idle = -0.0; most = -0.0
parallel i in 0..n {
    minus -= 0.0
    plus += if i == 70 { 0.0 } else { -0.0 }
    if i < 0 { idle += 1.0 }
    least min= if i == 33 { -0.0 } else { 0.0 }
    most max= if i == 76 { 0.0 } else { -0.0 }
    let v = if i == 64 { nan } else { f32(i) }
    lost[0] += v; lost[1] min= v; lost[2] max= v
}
