# A thread's items run the loop together, and share its checks. Item 290 fails in its last iteration,
# and those after it sooner.
in x: i32[n]                # given: x = range(310)
param taps: i32             # given[fine]: taps = 11
                            # given[beyond]: taps = 21
param first: i32            # given: first = 0
                            # given[before]: first = -1
                            # given[before]: taps = 11
out y: i32[300]             # expect[fine]: y[299] = 3344
                            # expect[fine]: y[0] = 55

parallel i in 0..300 {
    var sum = 0
    for k in first..taps {
        # trap[before]: index -1 is outside axis 0 of `x`, whose size is 310 (item 0)
        sum += x[i + k]     # trap[beyond]: index 310 is outside axis 0 of `x`, whose size is 310 (item 290)
    }
    y[i] = sum
}
