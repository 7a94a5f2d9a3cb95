# A time-out stops loops that are unrolled, and a nest whose every loop is short.
param iterations = 2    # given[long]: iterations = 2000000000
                        # timeout[long]: 0.05
param nests = 0         # given[nested]: nests = 1
                        # timeout[nested]: 0.05
out y: u32[2]           # expect[short]: y = [1, 2]

parallel i in 0..2 {
    var x = u32(i)
    for k in 0..iterations { x = x * x + u32(k) }
    if nests > 0 {
        for a in 0..200 { for b in 0..200 { for c in 0..200 { for d in 0..200 { x = x * x + 1 } } } }
    }
    y[i] = x
}
