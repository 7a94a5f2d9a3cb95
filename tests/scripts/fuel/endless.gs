# Fuel ends a loop that nothing else would.
# fuel: 500
param n = 70
out y: i32[n]

parallel i in 0..n {
    var x = i
    while x != 0 { x = (x + 2) % 128 }      # trap: out of fuel (item 1)
    y[i] = x
}
