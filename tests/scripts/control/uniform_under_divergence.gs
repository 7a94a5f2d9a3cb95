# A value that is the same for all items differs once only some of them assign it.
param k = 5
out y: i32[6, 3]        # expect: y = [[5, 0, 0], [6, 5, 1], [5, 10, 2], [6, 15, 3], [5, 20, 4], [6, 25, -1]]

parallel i in 0..6 {
    var a = k
    if i % 2 == 1 { a = k + 1 }
    var b = 0
    for iteration in 0..i { b += k }
    var c = -1
    for iteration in 0..k {
        if iteration == i { c = iteration; break }
    }
    y[i, 0] = a; y[i, 1] = b; y[i, 2] = c
}
