# The second operand of `and` and `or`, and the arm not taken, are not evaluated.
in a: i32[m]            # given: a = [5, 0]
in at: i32[n]           # given: at = [-1, 0, 1, 2]
out constant: bool      # expect: constant = false
out top: bool           # expect: top = false
out both: bool[n]       # expect: both = [false, true, false, false]
out either: bool[n]     # expect: either = [true, false, true, true]
out chained: bool[n]    # expect: chained = [false, false, true, true]
out picked: i32[n]      # expect: picked = [-7, -1, 7, 3]

let minus = -1
constant = minus >= 0 and a[minus] != 0
top = at[0] >= 0 and a[at[0]] != 0
parallel k in 0..n {
    let i = at[k]
    both[k] = i >= 0 and i < m and a[i] != 0
    either[k] = i < 0 or i >= m or a[i] == 0
    chained[k] = 0 < i <= 7 // i
    picked[k] = if i != 0 { 7 // i } else { -1 }
}
