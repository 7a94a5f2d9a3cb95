in bin: i32[n]
out counts: i32[8]
out y: i32[n]
fn peek() -> i32 { return counts[3] }   # error: `counts` cannot be read
parallel i in 0..n { counts[bin[i]] += 1; y[i] = peek() }
