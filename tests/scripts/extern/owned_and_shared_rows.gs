# Bytes have no atomic update, and need none in an item's own row. A row that items share does.
# body: f = { mine[1] += 100; mine[1] += mine[1] // 2; all[mine[0] % 2] += 1 }
extern fn f(mine: u8[d], all: i32[2])
inout bytes: u8[n, 2]   # given: bytes = [[0, 2], [1, 100], [3, 0]]
                        # expect: bytes = [[0, 153], [1, 255], [3, 150]]
out counts: i32[2]      # expect: counts = [1, 2]
parallel i in 0..n { f(bytes[i], counts) }
