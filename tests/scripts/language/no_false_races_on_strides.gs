# Whether these items collide depends on strides that the compiler does not know.
param steps = [1, 2, 4, 0]
param n0 = 2
param n1 = 2
param n2 = 2
param shift = 1
out flat: i32[4]        # expect: flat = [0, 10, 1, 11]
out cube: i32[8]        # expect: cube = [0, 100, 10, 110, 1, 101, 11, 111]
out packed: i32[4]      # expect: packed = [0, 1, 10, 11]

parallel i in 0..n0, j in 0..n1 { flat[steps[3] + i * steps[0] + j * steps[1]] = 10 * i + j }
parallel i in 0..n0, j in 0..n1, k in 0..n2 {
    cube[steps[3] + i * steps[0] + j * steps[1] + k * steps[2]] = 100 * i + 10 * j + k
}
parallel i in 0..2, j in 0..2, k in 0..2 {
    cube[i * steps[0] + j * steps[1] + k * steps[2]] = 100 * i + 10 * j + k
}
parallel i in 0..n0, j in 0..n1 { packed[(i << shift) + j] = 10 * i + j }
