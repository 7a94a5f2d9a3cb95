param j: i32    # given[apart]: j = 1
                # given[same]: j = 0
fn both(inout a: i32, inout b: i32) { a += 1; b += 10 }
out u: i32[2]   # expect[apart]: u = [1, 10]
both(u[0], u[j])    # trap[same]: one variable cannot be given to two `inout` parameters
out w: ivec2    # expect[apart]: w = [10, 1]
var v = ivec2(0, 0)
both(v[j], v[1 - j])
w = v
