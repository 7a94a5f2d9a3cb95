# A short row is copied, and any other is read where it is. A body cannot tell.
in short: f32[n, 3]     # given: short = [[1, 2, 3], [4, 5, 6]]
in any: f32[n, d]       # given: any = [[1, 2], [3, 4]]
param w: f32[3] = [100, 10, 1]
const POWERS: f32[2] = [2, 8]

fn total(row: f32[len]) -> f32 {
    var sum = 0.0
    for j in 0..len { sum += row[j] }
    return sum
}

# body: f = x0 * x1 + len
# body: f = total(x)
# body: f = x[len - 1]
# body: f = { const T: f32[3] = [5, 6, 7]; return T[i32(x[0]) % 3] + POWERS[len % 2] }
extern fn f[m](x: f32[len]) -> f32

# expect: y[0] = [[5, 4, 1003, 18], [23, 14, 1003, 18]]
# expect: y[1] = [[6, 3, 111, 10], [15, 7, 111, 10]]
# expect: y[2] = [[3, 2, 1, 8], [6, 4, 1, 8]]
# expect: y[3] = [[14, 8, 14, 9], [14, 7, 14, 9]]
out y: f32[m, n, 4]
parallel k in 0..m, i in 0..n {
    y[k, i, 0] = f[k](short[i])
    y[k, i, 1] = f[k](any[i])
    y[k, i, 2] = f[k](w)
    y[k, i, 3] = f[k](POWERS)
}
