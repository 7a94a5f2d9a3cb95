# Integer division by zero and a negative integer exponent trap. Float division does not.
in x: i32[n]            # given: x = [2, 1, 3]
param top = 1           # given[top]: top = 0
param a = 0             # given[quotient]: a = 1
param b: i64 = 0        # given[remainder]: b = 3
param c = 0             # given[power]: c = 2
out y: f32[n]           # expect[fine]: y = [12, inf, 31.5]

y[0] = 0 // top                 # trap[top]: division by zero
parallel i in 0..n {
    y[i] += 6 // (x[i] - a)     # trap[quotient]: division by zero (item 1)
    y[i] += 6 % (x[i] - b)      # trap[remainder]: division by zero (item 2)
    y[i] += x[i] ** (x[i] - c)  # trap[power]: negative exponent -1 (item 1)
    y[i] += 5 / (x[i] - 1)
}
