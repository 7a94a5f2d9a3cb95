# The assignment step of k-means.
in points: vec3[n]
in centres: vec3[m]
out y: i32[n]

parallel i in 0..n {
    var least = inf
    var nearest = 0
    for k in 0..m {
        let d = points[i] - centres[k]
        if dot(d, d) < least { least = dot(d, d); nearest = k }
    }
    y[i] = nearest
}
