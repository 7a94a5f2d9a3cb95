# Reductions may meet on an element, and take their indices in any order or from outside the stage.
param iterations = 2
out a: i32[2]           # expect: a = [66, 6]
out b: i32[3, 2]        # expect: b = [[0, 4], [2, 6], [4, 8]]
out c: i32[2, 2]        # expect: c = [[3, 0], [0, 3]]
out history: i32[iterations] # expect: history = [3, 6]
parallel k in 0..2, i in 0..3 { a[k] += 2; a[0] += 10; c[k, k] += 1 }
parallel k in 0..2, j in 0..3, i in 0..2 { b[j, k] += 2 * k + j }
for iteration in 0..iterations {
    parallel i in 0..3 { history[iteration] += i + iteration }
}
