# Each of these stages has units of its own width on a GPU.
in a: i32[h, w]             # given: a = range(131, 9)
out written: i32[w, h]      # expect: written[8, 130] = 1178
                            # expect: written[3, 70] = 633
out read: i32[h, w]         # expect: read[70, 3] = 633
                            # expect: sum(read) = 694431
out both: i32[w, h]         # expect: both[3, 70] = 634
                            # expect: sum(both) = 695610

parallel r in 0..h, c in 0..w { written[c, r] = a[r, c] }
parallel r in 0..h, c in 0..w { read[r, c] = written[c, r] }
parallel r in 0..h, c in 0..w { both[c, r] = written[c, r] + 1 }
