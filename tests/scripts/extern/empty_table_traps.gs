extern fn f[m]() -> i32
out y: i32
y = f[0]()      # trap: index 0 is outside axis 0 of `f`, whose size is 0
