# A time-out stops an item in mid-loop. The run before it leaves the kernel compiled, and the run
# after it shows that no harm was done.
param iterations: i32   # given[before]: iterations = 2
                        # given[long]: iterations = 100000000
                        # timeout[long]: 0.05
                        # given[after]: iterations = 1
out y: u32[40]          # expect: y[39] = 1

parallel i in 0..40 {
    var x = u32(1)
    var k = 0
    while k < iterations and i == 39 { x = x * x + u32(k) * (x >> 3); k += 1 }
    y[i] = x
}
