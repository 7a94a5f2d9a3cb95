# timeout: 0.05
# body: f = { while x > 0 { x = abs(x) }; return x }
extern fn f(x: f32) -> f32
out y: f32[2]
parallel i in 0..2 { y[i] = f(i) }
