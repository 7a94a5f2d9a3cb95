# Float sums into elements that the data picks. Unlike its twin's, they are exact and repeatable.
in keys: i32[n]
in x: f32[n]
param bins: i32
out y: f32[bins]

parallel i in 0..n { y[keys[i]] += x[i] }
