# An element that is read and stored back must be the item's own.
struct Ball { at: vec2, hits: i32 }
in x: i32[n]
in starts: i32[n + 1]
param k: i32
param w: i32
inout h: i32[m]
inout rows: i32[m, 4]
inout balls: Ball[m]
fn get(j: i32) -> i32 { return h[j] }
fn set(j: i32, v: i32) { h[j] = v }         # error: `h[j]` is read and stored back
fn double(row: i32[4]) { row[0] *= 2 }      # error: `row[0]` is read and stored back
fn bin(v: i32) -> i32 { var b = 0; while v >> b > 1 { b += 1 }; return b }

parallel i in 0..n { h[x[i]] = h[x[i]] + 1 }                        # error: write `h[x[i]] += …`
parallel i in 0..n { h[x[i]] = max(i, h[x[i]]) }                    # error: write `h[x[i]] max= …`
parallel i in 0..n { let j = x[i]; let old = h[j]; h[j] = old - 1 } # error: write `h[j] -= …`
parallel i in 0..n { h[x[i]] *= 2 }                                 # error: `parallel disjoint i in …`
parallel i in 0..n { if i > h[x[i]] { h[x[i]] = i } }               # error: `max=`
parallel i in 0..n { let row = rows[x[i]]; row[1] = row[1] + 1 }    # error: stored back
parallel i in 0..n { set(x[i], get(x[i]) + 1) }
parallel i in 0..n { double(rows[x[i]]) }
parallel i in 0..n { h[bin(x[i])] = h[bin(x[i])] + 1 }              # error: stored back
parallel i in 0..n { var b = balls[x[i]]; b.hits += 1; balls[x[i]] = b }    # error: write `balls[x[i]].hits += …`
parallel i in 0..n { balls[x[i]].hits = balls[x[i]].hits + 1 }      # error: write `balls[x[i]].hits += …`
parallel i in 0..n { balls[x[i]].at.xy = balls[x[i]].at.yx }        # error: stored back
parallel i in 0..n { h[k] = h[k] + x[i] }                           # error: stored back
parallel i in 0..n { h[i % k] = h[i % k] + 1 }                      # error: stored back
parallel i in 0..n, j in 0..k { h[i * w + j] *= 2 }                 # error: stored back
parallel i in 0..n { for j in 0..5 { h[i * 4 + j] *= 2 } }          # error: stored back
parallel i in 0..n { for j in starts[i]..starts[i + 1] { h[j] *= 2 } }      # error: stored back
parallel i in 0..n { h[0] = h[0] + 1 }                              # error: write `h[0] += …`
parallel i in 0..n { var j = x[i]; while h[j] != 0 { j += 1 }; h[j] = i }   # error: stored back
var firsts = 0
parallel i in 0..n { if h[x[i]] == 0 { h[x[i]] = 1; firsts += 1 } } # error: stored back
