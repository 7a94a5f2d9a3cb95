in a: i32[n]        # given: a = [4, 5, 6]
param first = 0     # given[below]: first = -1
                    # given[beyond]: first = 1
fn checked(v: i32) -> i32 {
    assert(v < 2, "{} is too much", v)      # trap[helper]: 2 is too much, called from f[1] (item [1, 2])
    return v
}

# body: f = i
# body[below]: f = 0
# body[beyond]: f = 0
# body[helper]: f = checked(i)
# body[index]: f = a[i + 1]
# trap[index]: in f[1]:1: index 3 is outside axis 0 of `a`, whose size is 3 (item [1, 2])
# body[zero]: f = {\n let d = i - 1\n return 6 // d\n}
# trap[zero]: in f[1]:3: division by zero (item [1, 1])
# body[own]: f = { var t: i32[2]; return t[i] }
# trap[own]: in f[1]:1: index 2 is outside axis 0 of `t`, whose size is 2 (item [1, 2])
extern fn f[m](i: i32, a: i32[len]) -> i32

out y: i32[m, n]
parallel k in 0..m, i in 0..n {
    # trap[below]: index -1 is outside axis 0 of `f`, whose size is 2 (item [0, 0])
    # trap[beyond]: index 2 is outside axis 0 of `f`, whose size is 2 (item [1, 0])
    y[k, i] = f[first + k](i, a)
}
