# An array starts at zero each time that its declaration is reached.
param n = 300
out y: i32[3]           # expect: y = [302, 302, 302]
for iteration in 0..3 {
    var large: i32[n]
    var small: i32[2]
    var shared: i32[2]
    small[iteration % 2] += 1
    parallel i in 0..n { large[i] += 1 }
    parallel i in 0..2 { shared[i] += i }
    parallel i in 0..n { y[iteration] += large[i] }
    y[iteration] += small[0] + small[1] + shared[1]
}
