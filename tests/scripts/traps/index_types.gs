# An index is checked, and shown, at its own width and sign.
in x: i32[n]            # given: x = [10, 20]
param long: i64 = 0     # given[long]: long = 4294967296
                        # given[negative]: long = -4294967295
param word: u32 = 0     # given[word]: word = 0xFFFF_FFFF
param wide: u64 = 0     # given[wide]: wide = 0x8000_0000_0000_0000
out sum: i32            # expect[fine]: sum = 90

parallel i in i64(-4000000001)..-3999999999 {
    let step = i + 4000000001
    # trap[long]: index 4294967296 is outside axis 0 of `x`, whose size is 2 (item -4000000001)
    # trap[negative]: index -4294967295 is outside axis 0 of `x`, whose size is 2 (item -4000000001)
    sum += x[long + step]
    # trap[word]: index 4294967295 is outside axis 0 of `x`, whose size is 2 (item -4000000001)
    sum += x[word + u32(step)]
    # trap[wide]: index 9223372036854775808 is outside axis 0 of `x`, whose size is 2 (item -4000000001)
    sum += x[wide + u64(step)]
}
