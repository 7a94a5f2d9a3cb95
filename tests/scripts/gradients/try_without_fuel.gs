# A `try` that is run again must not catch a lack of fuel, and so take the other side.
# fuel[short]: 150
# fuel[enough]: 300
param n = 1
param m = 100
out slope: f32      # expect[enough]: slope = 1

fn slow(x: f32) -> f32 { var a = x; for j in 0..m { a += 0 * j }; return a }
fn sum(x: f32) -> f32 { var s = 0.0; for i in 0..n { s += try slow(x) else 0 }; return s }
parallel i in 0..1 { slope += grad(sum(2), 2) }     # trap[short]: out of fuel (item 0)
