# A long loop runs in strips, with a poll for a time-out after each.
param iterations = 50003
out y: u32[2]           # expect: y = [1250125003, 1250125004]

parallel i in 0..2 {
    var sum = u32(i)
    for j in 0..iterations { sum += u32(j) }
    y[i] = sum
}
