# A constant divisor of zero traps only when it is reached, like any other.
param which = 0         # given[divide]: which = 1
                        # given[power]: which = 2
out y: i32              # expect[neither]: y = 0
let minus = -1
if which == 1 { y = 1 // 0 }        # trap[divide]: division by zero
if which == 2 { y = 2 ** minus }    # trap[power]: negative exponent -1
