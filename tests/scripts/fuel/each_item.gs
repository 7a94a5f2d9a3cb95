# Each item has the whole allowance: one unit for each loop body that it enters.
# fuel[enough]: 12
# fuel[short]: 11
# fuel[less]: 5
# fuel[none]: 0
out iterations: i32[4]  # expect[enough]: iterations = [0, 3, 6, 9]

parallel i in 0..4 {
    # trap[none]: out of fuel (item 1)
    for a in 0..i {
        var b = 0
        # trap[short]: out of fuel (item 3)
        # trap[less]: out of fuel (item 2)
        while b < 3 { b += 1; iterations[i] += 1 }
    }
}
