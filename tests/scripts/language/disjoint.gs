# `disjoint` says that no two items collide. It is still a name like any other.
in starts: i32[m]       # given: starts = [0, 1, 3]
inout v: i32[n]         # given: v = [1, 2, 3]
                        # expect: v = [2, 7, 11]
parallel disjoint row in 0..m - 1 {
    for j in starts[row]..starts[row + 1] { v[j] *= row + 2 }
}
parallel disjoint in 0..n { v[disjoint] += disjoint }
let disjoint = 1
