# The compiler finds two items that reach one element.
in x: i32[n]
param k: i32
inout a: i32[n]
inout g: i32[n, n]
inout flat: i32[n * n]
const STEPS = [0, 1]
fn shift(v: i32[m], by: i32) {
    parallel i in by..m { v[i] = v[i - by] }        # error: reads an element of `a`
}

parallel i in 1..n { a[i] = a[i - 1] + 1 }          # error: items 1 and 2 both reach `a[1]`
parallel i in 0..n { a[0] = x[i] }                  # error: items 0 and 1 both reach `a[0]`
parallel i in 0..n { a[i // 2] = x[i] }             # error: several items store
parallel i in 0..n { a[i % 256] = x[i] }            # error: several items store
parallel i in 0..n, j in 0..n { a[i] = g[i, j] }    # error: items [0, 0] and [0, 1]
parallel i in 0..n { if x[i] > 0 { a[k] = i } }     # error: several items store
parallel i in 0..n - 1 { a[i] = 1; a[i + 1] = 2 }   # error: writes an element of `a`
parallel i in 0..n { a[i] = a[n - 1 - i] }          # error: reads an element
parallel i in 0..n { a[i] = a[(i + 1) % n] }        # error: reads an element
parallel i in 0..n { a[i] = a[x[i]] }               # error: reads an element
parallel i in 0..n { a[i] -= a[k] }                 # error: reads an element
parallel i in 0..n, j in 0..n { g[i, j] = g[j, i] } # error: reads an element
parallel y in 1..n, z in 0..n { flat[y * n + z] = flat[(y - 1) * n + z] }   # error: reads an element
parallel i in 0..n - 1 { for j in 0..2 { a[i + STEPS[j]] = i } }            # error: several items store
parallel i in 0..n // 2 { a[i] = a[2 * i] + a[2 * i + 1] }                  # error: reads an element
parallel i in 1..n { if x[i] > 0 { a[i] = a[i - 1] } }                      # error: reads an element
parallel i in 0..n, j in 0..n { a[x[i]] = j }                               # error: several items store
for t in 0..n { parallel i in 0..n - t { a[i] = a[i + t] } }                # error: reads an element
shift(a, 1)
var d = 1
while d < n {
    parallel i in d..n { a[i] += a[i - d] }         # error: reads an element
    d *= 2
}
