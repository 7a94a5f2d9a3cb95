# A driver has been seen to drop the minus sign when it fuses two of these into one instruction.
in a: i32[n]            # given: a = [20, -20, 3]
in b: i32[n]            # given: b = [5, 5, 5]
in c: i32[n]            # given: c = [9, 9, 9]
out least: i32[n, 6]    # expect: least = [[-20, -20, -20, -20, -20, -20], [5, 5, 5, 5, 5, 5],
                        #     [-3, -3, -3, -3, -3, -3]]
out greatest: i32[n]    # expect: greatest = [9, 20, 9]

fn lesser(x: i32, y: i32) -> i32 { return if x < y { x } else { y } }

parallel i in 0..n { least[i, 0] = min(min(b[i], -a[i]), c[i]) }
parallel i in 0..n { least[i, 1] = min(min(abs(b[i]), -a[i]), c[i]) }
parallel i in 0..n { least[i, 2] = min(c[i], min(abs(b[i]), 0 - a[i])) }
parallel i in 0..n { least[i, 3] = min(min(abs(b[i]), c[i] - (c[i] + a[i])), c[i]) }
parallel i in 0..n { least[i, 4] = lesser(lesser(b[i], -a[i]), c[i]) }
parallel i in 0..n { least[i, 5] = lesser(lesser(a[i] * -1, abs(b[i])), c[i]) }
parallel i in 0..n { greatest[i] = max(max(abs(b[i]), -a[i]), c[i]) }
