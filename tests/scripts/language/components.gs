# A run-time index picks a component, and is checked.
in k: i32[n]            # given: k = [2, 0]
                        # given[high]: k = [2, 3]
                        # given[low]: k = [-1, 0]
out y: vec3[n]          # expect[fine]: y = [[1, 2, 33], [11, 2, 3]]
out z: vec3[n]          # expect[fine]: z = [[5, 0, 0], [0, 0, 5]]
out total: vec3         # expect[fine]: total = [1, 0, 1]
var counts = vec3(0)
parallel i in 0..n {
    var v = vec3(1, 2, 3)
    # trap[high]: index 3 is outside a `vec3` (item 1)
    # trap[low]: index -1 is outside a `vec3` (item 0)
    v[k[i]] += 10 * v[k[i]]
    y[i] = v
    z[i].zyx[k[i]] = 5
    counts[k[i]] += 1
}
total = counts
