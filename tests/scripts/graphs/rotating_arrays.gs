# Swaps that rotate three arrays, small ones and large ones, with reductions that follow the name.
param iterations = 4    # given[four]: iterations = 4
                        # given[five]: iterations = 5
out a: i32[2]           # expect[four]: a = [6, 2]
                        # expect[five]: a = [9, 3]
out b: i32[2]           # expect[four]: b = [9, 3]
                        # expect[five]: b = [15, 1]
var c: i32[2]
out large: i32[70000]   # expect[four]: sum(large) = 6
                        # expect[five]: sum(large) = 12
var other: i32[70000]
a[1] = 1; b[1] = 2; c[1] = 3
for iteration in 0..iterations {
    parallel i in 0..3 { a[0] += i + iteration; large[i * 30000] += iteration }
    swap(a, b)
    swap(b, c)
    swap(large, other)
}
