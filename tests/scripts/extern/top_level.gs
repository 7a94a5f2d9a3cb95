# What a body stores is seen at once by the code after it, and the other way round.
var t = [1, 2, 3]
var t = [4, 5, 6]
fn last() -> i32 { return t[2] }
t[2] = 7
# body: f = { a[0] += last(); return a[1] }
# body: f = a0 * 2
extern fn f[m](a: i32[n]) -> i32
t[1] = 8
print("{} {}", f[0](t), t[0])       # prints: 8 11
for k in 0..m {
    var small = [k, 3]
    print("{} {}", f[k](small), small[0])   # prints: 3 7
}                                           # prints: 2 1
