# Every kind of access is checked, even one whose value is not used.
in x: i32[n]            # given: x = [0, 1, 2]
param place: i32        # given[top]: place = 0
                        # given[unused]: place = 1
                        # given[private]: place = 2
                        # given[table]: place = 3
                        # given[atomic]: place = 4
                        # given[function]: place = 5
                        # given[row]: place = 6
out bins: i32[2]
out rows: i32[2]
const TABLE: i32[2] = [4, 5]

fn next(i: i32) -> i32 {
    return x[i + 1]     # trap[function]: index 3 is outside axis 0 of `x`, whose size is 3 (item 2)
}

# trap[top]: index 3 is outside axis 0 of `x`, whose size is 3
if place == 0 { bins[0] = x[x[2] + 1] }
parallel i in 0..n {
    var own: i32[2]
    # trap[unused]: index -1 is outside axis 0 of `x`, whose size is 3 (item 0)
    if place == 1 { let idle = x[i - 1] }
    # trap[private]: index 2 is outside axis 0 of `own`, whose size is 2 (item 2)
    if place == 2 { own[x[i]] = 1 }
    # trap[table]: index 2 is outside axis 0 of `TABLE`, whose size is 2 (item 2)
    if place == 3 { own[0] = TABLE[x[i]] }
    # trap[atomic]: index 2 is outside axis 0 of `bins`, whose size is 2 (item 2)
    if place == 4 { bins[x[i]] += 1 }
    if place == 5 { own[1] = next(i) }
}
# trap[row]: index 2 is outside axis 0 of `rows`, whose size is 2 (item [2, 0])
parallel r in 0..n, c in 0..n { rows[r] += 1 }
