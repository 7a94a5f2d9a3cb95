# Each of these is too long to be inlined.

fn _stir(x: f32) -> f32 {
    let v = mat4(x + 2) + outer(vec4(x, 1, 2, x * x), vec4(1, x, 3, 4))
    assert(x < 3, "{} is too much", x)
    return determinant(v)
}

fn stir(x: f32) -> f32 { return determinant(mat4(_stir(x)) + outer(vec4(x), vec4(1, 2, 3, x))) + _stir(0) }

fn pick(a: f32[n], i: i32) -> f32 {
    return determinant(mat4(a[i]) + outer(vec4(a[0], 1, 2, 3), vec4(1, 2, 3, a[1])))
}

fn stir_all(a: f32[n], most: f32) {
    for pass in 0..2 { parallel i in 0..n { a[i] = 0 * stir(most * pass) * 0 } }
}

fn short(x: f32) -> f32 { assert(x < 3, "short"); return x }
