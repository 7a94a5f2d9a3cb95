# Every item updates one of a few elements.
in keys: i32[n]
param bins: i32
out y: i32[bins]

parallel i in 0..n { y[keys[i]] += 1 }
