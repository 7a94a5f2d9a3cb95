# Binary search: how many of the sorted edges lie below each value.
in edges: f32[m]
in x: f32[n]
out y: i32[n]

parallel i in 0..n {
    var low = 0
    var high = m
    while low < high {
        let middle = (low + high) // 2
        if edges[middle] < x[i] { low = middle + 1 } else { high = middle }
    }
    y[i] = low
}
