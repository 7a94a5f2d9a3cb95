param width = 0
let groups = 8 // width     # trap: division by zero
out y: f32[groups]
y[0] = 1
