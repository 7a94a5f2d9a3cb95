struct P { at: vec2, id: u32 }
in a: i32[m, n]         # given[same]: a = [[1, 2], [3, 4]]
                        # given[wide]: a = [[1, 2, 3]]
out copy: i32[m, n]     # expect[same]: copy = [[3, 5], [3, 4]]
out wide: f64[2]        # expect[same]: wide = [3, 5]
out bytes: u8[3]        # expect[same]: bytes = [255, 255, 255]
out own: i32[m, n]      # expect[same]: own = [[2, 3], [4, 5]]
out p: P[2]             # expect[same]: p.at = [[1, 2], [1, 2]]
copy = a
copy[0] *= 2
copy[0] += 1
wide = copy[0]          # trap[wide]: `wide` and `copy[0]` differ in size: 2 and 3
bytes = 300
p = P(at = vec2(1, 2), id = 7)
fn reset(row: i32[_]) { row = 1 }
parallel k in 0..m {
    var private: i32[2]
    reset(private)
    own[k] = a[k]
    own[k] += private
}
reset(copy[1])
copy[1] = a[1]
