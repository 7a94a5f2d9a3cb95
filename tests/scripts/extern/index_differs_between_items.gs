# Neighbouring items take different bodies, which loop for different times.
# body: f = x + 1
# body: f = { var sum = 0; for j in 0..x { sum += j }; return sum }
# body: f = { while x > 3 { x -= 3; if x == 5 { return -1 } }; return x }
extern fn f[m](x: i32) -> i32

out y: i32[9]       # expect: y = [1, 0, 2, 4, 6, 2, 7, 21, -1]
out wrong: i32      # expect: wrong = 0
out odd: i32        # expect: odd = 2550

fn reference(k: i32, x: i32) -> i32 {
    if k == 0 { return x + 1 }
    if k == 1 { return x * (x - 1) // 2 }
    return if x >= 8 and x % 3 == 2 { -1 } else if x > 0 { (x - 1) % 3 + 1 } else { 0 }
}

parallel i in 0..9 { y[i] = f[i % m](i) }
parallel i in 0..300 {
    let k = (i * i + i // 7) % m
    if f[u64(k)](i % 20) != reference(k, i % 20) { wrong += 1 }
}
parallel i in 0..100 { if i % 2 == 1 { odd += f[0](i) } }
