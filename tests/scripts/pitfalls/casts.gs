# A float becomes an integer by truncating and saturating, and NaN gives 0.
in x: f32[n]            # given: x = [nan, inf, -inf, -1.9, 3e9]
in y: f64[n]            # given: y = [nan, inf, -inf, -1.9, 3e9]
out constant: i64[8]    # expect: constant = [0, 2147483647, 0, 2147483647,
                        #     0, 9223372036854775807, 0, 9223372036854775807]
out top: i64[4]         # expect: top = [0, 2147483647, 0, 9223372036854775807]
out int: i32[2, n]      # expect: int[0] = [0, 2147483647, -2147483648, -1, 2147483647]
                        # expect: int[1] = [0, 2147483647, -2147483648, -1, 2147483647]
out word: u32[2, n]     # expect: word[0] = [0, 0xFFFF_FFFF, 0, 0, 3000000000]
                        # expect: word[1] = [0, 0xFFFF_FFFF, 0, 0, 3000000000]
# expect: long[0] = [0, 9223372036854775807, -9223372036854775808, -1, 3000000000]
# expect: long[1] = [0, 9223372036854775807, -9223372036854775808, -1, 3000000000]
out long: i64[2, n]
out wide: u64[2, n]     # expect: wide[0] = [0, 0xFFFF_FFFF_FFFF_FFFF, 0, 0, 3000000000]
                        # expect: wide[1] = [0, 0xFFFF_FFFF_FFFF_FFFF, 0, 0, 3000000000]

constant[0] = i32(nan); constant[1] = i32(inf); constant[2] = i32(f64(nan)); constant[3] = i32(f64(inf))
constant[4] = i64(nan); constant[5] = i64(inf); constant[6] = i64(f64(nan)); constant[7] = i64(f64(inf))
top[0] = i32(x[0]); top[1] = i32(y[1]); top[2] = i64(y[0]); top[3] = i64(x[1])
parallel i in 0..n {
    int[0, i] = i32(x[i]); int[1, i] = i32(y[i])
    word[0, i] = u32(x[i]); word[1, i] = u32(y[i])
    long[0, i] = i64(x[i]); long[1, i] = i64(y[i])
    wide[0, i] = u64(x[i]); wide[1, i] = u64(y[i])
}
