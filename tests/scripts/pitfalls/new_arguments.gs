# A later run of the same script sees nothing of an earlier one's arguments or results.
in x: i32[n]            # given[first]: x = [1, 2, 3, 4]
                        # given[second]: x = [5, 6]
param scale = 10        # given[first]: scale = 2
out y: i32[n]           # expect[first]: y = [2, 4, 6, 8]
                        # expect[second]: y = [50, 60]
out total: i32          # expect[first]: total = 10
                        # expect[second]: total = 11
var seen: i32[n]

parallel i in 0..n { seen[i] += x[i] }
parallel i in 0..n { y[i] += scale * seen[i]; total += seen[i] }
