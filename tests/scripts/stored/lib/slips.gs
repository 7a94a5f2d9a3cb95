# Release 0.1 made slips.gvm of this. Later releases refuse this source, and must accept that file.
const MANY = 10 ** 10
const STEP = 1
const STEP = 2

fn first(a: i32[n]) -> i32 { return a[0] }
fn first(a: i32[n]) -> i32 { return a[0] + STEP }

fn slips(a: i32[n], x: f32[2]) {
    let wrapped = MANY
    a[0] = wrapped
    a[1] = a[1] ^ 2
    a[2] = i32(a[1] > 0 & a[1] < 5)
    for j in 10..0 { a[3] = 1 }
    x[0] = 1 + x[1] * 1e-50
}

fn forgets(a: i32[n], k: i32) { k += 1 }

fn count(h: i32[m], x: i32[n]) {
    parallel i in 0..n { h[x[i]] = h[x[i]] + 1 }
}

fn spread(a: i32[n], k: i32) {
    parallel i in 0..k { a[0] = i + 5 }
}
