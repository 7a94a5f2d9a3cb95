# In a block, a variable may not hide a result that nothing assigns to, nor hide one and go unused.
out total: f32
out y: f32[3]
out t: i32
out best: i32
out fine: i32

if true { var total = 0.0; total += 1 }     # error: `total`, which nothing assigns to
parallel i in 0..3 { let y = 2 * i }        # error: `y`, which nothing assigns to
for t in 0..3 { }                           # error: `t`, which nothing assigns to
best = 1
if true { var best = 5 }                    # error: `best`, and is never used

fn square(x: i32) -> i32 { let fine = x * x; return fine }
for fine in 0..3 { }
fine = square(3)
