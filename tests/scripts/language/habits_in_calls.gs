# Functions as NumPy and shaders spell them are answered with this language's way.
in x: f32[n]
let p = vec2(1, 2)
let a = atan(p.y, p.x)      # error: write `atan2(y, x)`
let b = log(8, 2)           # error: write `log(x) / log(base)`
let c = round(p.x, 2)       # error: for two decimals
let d = max(x)              # error: `best max= x[i]`
let e = mean(x)             # error: `total += x[i] / n`
let f = distance(p, p)      # error: write `length(a - b)`
let g = p.x > 0 & p.x < 2   # error: join comparisons with `and`
let h = vec3(vec4(1))       # error: add `.xyz`
let i = 2 * tau             # error: write `2 * pi`
out early: f32[m]           # error: an input above
in late: f32[m]
