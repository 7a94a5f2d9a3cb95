let m = mat2(1)
let _ = mat2(1, 2, 3)           # error: takes 4 numbers, 2 rows, or its diagonal
let _ = m @ vec3(1)             # error: of one size, not `mat2` and `vec3`
let _ = 2 @ m                   # error: `@` takes matrices or vectors
let _ = m * vec2(1)             # error: write `@` for their product
let _ = inverse(vec2(1))        # error: takes a matrix
let _ = m.x                     # error: `mat2` has no field `x`
let _ = m < m                   # error: cannot be compared
if vec2(1) < 2 { }              # error: write `all(vec2(1) < 2)`
let _: ivec2 = vec2(1)          # error: cast it
let _ = ivec2(1) + i64(1)       # error: cannot mix
let _ = any(ivec2(1))           # error: takes a vector of `bool`s
var c = ivec2(4)
c /= 2                          # error: write `//=`
