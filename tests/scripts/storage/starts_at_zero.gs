# A result is zero wherever no item wrote it, and until one does.
param n = 5
out inner: i32[n]       # expect: inner = [0, 7, 7, 7, 0]
out some: i32[n]        # expect: some = [7, 0, 7, 0, 7]
out skipped: i32[n]     # expect: skipped = [7, 7, 0, 7, 7]
out read: i32[n]        # expect: read = [7, 7, 7, 7, 7]
out early: i32[n]       # expect: early = [0, 0, 0, 0, 0]
out column: i32[n, 2]   # expect: column = [[7, 0], [7, 0], [7, 0], [7, 0], [7, 0]]
var late: i32[n]

parallel i in 1..n - 1 { inner[i] = 7 }
parallel i in 0..n {
    if i % 2 == 0 { some[i] = 7 }
    read[i] = read[i] + 7
    early[i] = late[i]
    late[i] = 7
    column[i, 0] = 7
    if i == 2 { continue }
    skipped[i] = 7
}
