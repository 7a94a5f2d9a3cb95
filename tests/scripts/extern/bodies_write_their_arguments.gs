param step = 10
out log: i32[2]     # expect: log = [3, 30]
fn note(which: i32, amount: i32) { log[which] += amount }
fn stride() -> i32 { return step }
fn bump(a: i32[n]) { a[0] += 1000 }

# body: f = { for j in 0..n { a[j] = a[j] + stride() * (j + 1) }; note(1, stride()) }
# body: f = note(0, 1)
# body: f = { var t: i32[2] = [a[1], a[0]]; for j in 0..2 { a[j] = t[j] } }
# body: f = bump(a)
extern fn f[4](a: i32[n])

inout shared: i32[2, 2]     # given: shared = [[1, 2], [3, 4]]
                            # expect: shared = [[1022, 11], [1024, 13]]
out private: i32[2]         # expect: private = [1026, 15]

parallel i in 0..2 { for k in 0..4 { f[k](shared[i]) } }
parallel i in 0..1 {
    var own: i32[2] = [5, 6]
    for k in 0..4 { f[k](own) }
    private[0] = own[0]
    private[1] = own[1]
}
