# timeout: 0.05
fn spin(end: i64) -> i64 {
    var x: i64 = 1
    for _ in 0..end { x = x * 3 + 1 }
    return x
}
out y: i64[4]
parallel i in 0..4 { y[i] = try spin(i64(i + 1) << 33) else 0 }
