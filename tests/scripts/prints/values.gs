# A value prints the same from top-level code and from a stage.
in x: f32[n]            # given: x = [0.1, -0, nan, 1e30]
param long: i64 = -5000000000

print("{} {} {} {}", x[0], x[1], x[2], x[3])    # prints: 0.1 -0.0 nan 1e30
parallel i in 0..n {
    if i == 3 {
        print("{} {} {} {}", x[0], x[1], x[2], x[i])    # prints: 0.1 -0.0 nan 1e30
    }
}
parallel i in 1..2 {
    # prints: -5000000000 18446744073709551615 4294967295 true 0.10000000149011612 {}
    print("{} {} {} {} {} {{}}", long * i, u64(-i), u32(-i), i > 0, f64(x[i - 1]))
}
print("done")           # prints: done
