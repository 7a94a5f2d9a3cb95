# An element is the same however its index is written.
in p: i32[n]
param k: i32
inout a: i32[m]

parallel i in 0..n { a[p[i]] = a[p[i] + 0] + 1 }                    # error: write `a[p[i]] += …`
parallel i in 0..n { a[p[i]] = a[p[i * 1] | 0] + 1 }                # error: stored back
parallel i in 0..n { a[p[i] + 2] = a[1 + p[i] + 1] + 1 }            # error: stored back
parallel i in 0..n { a[p[i] << 1] = a[p[i] + p[i]] + 1 }            # error: stored back
parallel i in 0..n { a[(p[i] + 1) * k] = a[k + p[i] * k] + 1 }      # error: stored back
# These collide whatever the strides are.
parallel i in 0..n, j in 0..m { a[(i + j) * k] = i }                # error: several items store
parallel i in 0..n, j in 0..m { a[i * k + p[0]] = j }               # error: several items store
