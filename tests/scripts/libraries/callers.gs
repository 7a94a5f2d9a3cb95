# Of several lines that call a library's function, a trap names the one that did, however it is called.
use "lib/checked.gs"

param k: i32
var a: f32[4]
var b: f32[4]
out sum: f32
fn over(case: i32) -> f32 { return where(k == case, 3, 0) }
fn own(x: f32) -> f32 { return stir(x) + short(x) }
parallel i in 0..2 {
    sum += stir(over(0) * i) + short(over(1))
    sum += stir(over(2) * i) + short(over(3))
    sum += pick(b, i + i32(over(4)))
    sum += pick(b, i + i32(over(5)))
    sum += own(over(6))
}
sum += stir(over(7))
sum += stir(over(8))
for t in 0..2 {
    stir_all(a, 0)
    stir_all(a, over(9) * t)
}

# given[first]: k = 0
# trap[first]: in lib/checked.gs:5: 3.0 is too much, called from callers.gs:11 (item 1)
# given[first_inlined]: k = 1
# trap[first_inlined]: in lib/checked.gs:19: short, called from callers.gs:11 (item 0)
# given[second]: k = 2
# trap[second]: in lib/checked.gs:5: 3.0 is too much, called from callers.gs:12 (item 1)
# given[second_inlined]: k = 3
# trap[second_inlined]: in lib/checked.gs:19: short, called from callers.gs:12 (item 0)
# given[first_array]: k = 4
# trap[first_array]: in lib/checked.gs:12: index 4 is outside axis 0 of `b`, whose size is 4, called from callers.gs:13 (item 1)
# given[second_array]: k = 5
# trap[second_array]: in lib/checked.gs:12: index 4 is outside axis 0 of `b`, whose size is 4, called from callers.gs:14 (item 1)
# given[function]: k = 6
# trap[function]: in lib/checked.gs:5: 3.0 is too much, called from callers.gs:9 (item 0)
# given[top_level]: k = 8
# trap[top_level]: in lib/checked.gs:5: 3.0 is too much, called from callers.gs:18
# given[stage]: k = 9
# trap[stage]: in lib/checked.gs:5: 3.0 is too much, called from callers.gs:21 (item 0, iteration 1)
