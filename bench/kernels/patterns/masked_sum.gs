# A reduction that only some items add to.
in price: f32[n]
in quantity: i32[n]
param least: i32
out y: f32

parallel i in 0..n {
    if quantity[i] >= least { y += price[i] * quantity[i] }
}
