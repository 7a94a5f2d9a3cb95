# A time-out stops a stage that has no loop, only very many items.
param n: i64 = 5        # given[before]: n = 5
                        # given[long]: n = 1000000000000
                        # timeout[long]: 0.05
out bits: i64           # expect: bits = 5

parallel i in 0..n { bits += popcount(i) }
