# Each item sorts an array of its own.
in x: i32[n, 4]         # given: x = [[3, 1, 2, 0], [5, 5, -1, 9]]
out y: i32[n, 4]        # expect: y = [[0, 1, 2, 3], [-1, 5, 5, 9]]
fn sort(a: i32[m]) {
    for i in 1..m {
        var j = i
        while j > 0 and a[j - 1] > a[j] {
            let above = a[j - 1]
            a[j - 1] = a[j]; a[j] = above
            j -= 1
        }
    }
}
parallel i in 0..n {
    var own: i32[4]
    for j in 0..4 { own[j] += x[i, j] }
    sort(own)
    for j in 0..4 { y[i, j] = own[j] }
}
