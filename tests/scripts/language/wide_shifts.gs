# A count of 64 or more shifts every bit out, even of a value that a compiler could fold it into.
in x: i64[n]                # given: x = [0, 1, -7]
out of_select: i64[n]       # expect: of_select = [0, 0, 0]
out of_product: i64[n]      # expect: of_product = [0, 0, 0]
out in_loop: i64[n]         # expect: in_loop = [0, 3, -21]
out just_inside: u64[n]     # expect: just_inside = [0, 9223372036854775808, 9223372036854775808]

parallel i in 0..n {
    of_select[i] = i64(x[i] != 0) << 127
    of_product[i] = 3 * x[i] << 65
    var sum: i64 = 0
    for k in 0..3 { sum += 3 * x[i] << 65 * k }
    in_loop[i] = sum
    just_inside[i] = u64(x[i] != 0) << 63
}
