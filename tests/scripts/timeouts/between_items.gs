# A time-out stops a stage that has no loop, only very many items.
# timeout[long]: 0.05
param n: i64            # given[long]: n = 4000000000000
                        # given[short]: n = 5
out bits: i64           # expect[short]: bits = 5

parallel i in 0..n { bits += popcount(i) }
