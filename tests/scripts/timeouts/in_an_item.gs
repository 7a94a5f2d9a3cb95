# A time-out stops an item in mid-loop. Without one, the loop would end within a minute or so.
# timeout[long]: 0.05
param turns: i64        # given[long]: turns = 4000000000
                        # given[short]: turns = 2
out y: u32[40]          # expect[short]: y[39] = 1

parallel i in 0..40 {
    var x = u32(1)
    var k: i64 = 0
    while k < turns and i == 39 { x = x * x + u32(k) * (x >> 3); k += 1 }
    y[i] = x
}
