struct Dot { at: vec2, mass: u32 }
in x: u8[n, d]      # given[fits]: x = [[1, 2], [3, 4]]
                    # given[wide]: x = [[1, 2, 3], [4, 5, 6]]
in dots: Dot[2]     # given: dots.at = [[1, 2], [3, 4]]
                    # given: dots.mass = [5, 6]
# body: f = x0 * 100 + x1 * dots1.at.y + dots[x0 % 2].mass
# trap[wide]: axis 0 of `x` has size 3, not `2` (item 0)
extern fn f(x: u8[2], dots: Dot[2]) -> f32
out y: f32[n]       # expect[fits]: y = [114, 322]
parallel i in 0..n { y[i] = f(x[i], dots) }
