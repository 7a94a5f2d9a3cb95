# The iterations that each point takes to escape. Neighbours leave the loop at different times.
in re: f32[w]
in im: f32[h]
param limit: i32
out y: i32[h, w]

parallel row in 0..h, column in 0..w {
    let c_re = re[column]
    let c_im = im[row]
    var a = 0.0
    var b = 0.0
    var iterations = 0
    while iterations < limit and a * a + b * b <= 4 {
        let next = a * a - b * b + c_re
        b = 2 * a * b + c_im
        a = next
        iterations += 1
    }
    y[row, column] = iterations
}
