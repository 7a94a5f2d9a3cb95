# The answers are NumPy's.
in a: mat3[n]           # given: a = [[[2, 0, 1], [1, 3, 2], [1, 1, 2]]]
in k: i32               # given: k = 1
out squared: mat3[n]    # expect: squared = [[[5, 1, 4], [7, 11, 11], [5, 5, 7]]]
out inverted: mat3[n]   # expect: inverted = [[[0.6666667, 0.16666667, -0.5], [0, 0.5, -0.5], [-0.33333334, -0.33333334, 1]]]  within 1e-7
out total: mat2         # expect: total = [[3, 4], [6, 8]]

parallel i in 0..n {
    squared[i] = a[i] @ a[i]
    inverted[i] = inverse(a[i])
    total += outer(vec2(1, 2), vec2(3, 4))
}

let m = mat2(1, 2, 3, 4)
print("{} {}", m @ vec2(1, 10), vec2(1, 10) @ m)        # prints: vec2(21.0, 43.0) vec2(31.0, 42.0)
print("{} {}", transpose(m), m * m + 1)                 # prints: mat2(1.0, 3.0, 2.0, 4.0) mat2(2.0, 5.0, 10.0, 17.0)
print("{} {} {}", determinant(m), determinant(a[0]), trace(a[0]))   # prints: -2.0 6.0 7.0
print("{} {}", mat2(7), mat2(vec2(1, 2)))               # prints: mat2(7.0, 0.0, 0.0, 7.0) mat2(1.0, 0.0, 0.0, 2.0)
let big = mat4(vec4(1, 0, 2, -1), vec4(3, 0, 0, 5), vec4(2, 1, 4, -3), vec4(1, 0, 5, 0))
print("{} {}", determinant(big), round(1000 * (big @ inverse(big))[3]) + 0)     # prints: 30.0 vec4(0.0, 0.0, 0.0, 1000.0)

# Rows and elements, by constant and by run-time indices, in registers and in memory.
print("{} {} {} {}", m[1], m[k].yx, m[k, 0], m[0, k])   # prints: vec2(3.0, 4.0) vec2(4.0, 3.0) 3.0 2.0
print("{} {} {}", a[0][k], a[0, k, 2], a[0][2].z)       # prints: vec3(1.0, 3.0, 2.0) 2.0 2.0
var v = m
v[k] = v[k].yx
v[k - 1, k] += 10
v[k].x *= 2
print("{}", v)                                          # prints: mat2(1.0, 12.0, 8.0, 3.0)

struct Particle { mass: f32, strain: mat2 }
out p: Particle[2]      # expect: p.strain = [[[1, 0], [0, 1]], [[1, 5], [0, 1]]]
parallel i in 0..2 {
    p[i].strain = mat2(1)
    p[i].strain[0, 1] = 5 * i
}
