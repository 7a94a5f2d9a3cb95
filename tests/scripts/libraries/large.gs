use "lib/large.gs"
param k: i32                # given: k = 4
in x: u32[n]                # given: x = [4213, 7, 9080]
out same: u32[n]            # expect[fine]: same = [4213, 7, 9080]
out sums: u32[n]            # expect[fine]: sums = [51, 49, 103]
out top: u32                # expect[fine]: top = 51
out signed: f32[2]          # expect[fine]: signed = [1.5, -1.5]

parallel i in 0..n {
    var own: u32[3]
    own[i % 3] = x[i]
    sums[i] = checked(x[i], k)
    same[i] = unmix(mix_bits(own[i % 3]))
}
parallel i in 0..2 {
    var r = rng(3, i)
    var twin = rng(3, i)
    let v = wide(1.5, i == 1, r)
    assert(v.y == twin.bits() >> 28 and r.bits() == twin.bits(), "the generator is lost")
    signed[i] = v.x
}
top = checked(x[0], k)

# given[assertion]: x = [1, 10000, 10000]
# trap[assertion]: in lib/large.gs:46: too many digits, called from large.gs:12 (item 1)
# given[table]: k = 6
# trap[table]: in lib/inner/base.gs:9: index 5 is outside axis 0 of `PRIMES`, whose size is 5, called from large.gs:12 (item 0)
# fuel[fuel]: 5
# trap[fuel]: in lib/large.gs:38: out of fuel, called from large.gs:12 (item 0)
