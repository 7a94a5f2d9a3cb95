# Each index into the table must be checked.
in table: f32[m]
in keys: i32[n]
out y: f32[n]

parallel i in 0..n { y[i] = table[keys[i]] }
