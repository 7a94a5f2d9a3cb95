# A trap leaves the device in working order: the cases run one after the other.
in at: i32[n]           # given[bad]: at = [0, -1, 2]
                        # given[good]: at = [2, 0, 1]
out y: i32[n]           # expect[good]: y = [2, 3, 1]

parallel i in 0..n {
    # trap[bad]: index -1 is outside axis 0 of `y`, whose size is 3 (item 1)
    y[at[i]] = i + 1
}
