in points: vec2[n]      # given[inside]: points = [[0.5, 1.5], [1.2, 0.1], [0.9, 1.1]]
                        # given[outside]: points = [[0.5, 2.5]]
out grid: i32[3, 2]     # expect[inside]: grid = [[0, 0], [0, 2], [1, 0]]
out cells: ivec2[n]     # expect[inside]: cells = [[0, 1], [1, 0], [0, 1]]
parallel i in 0..n {
    let cell = ivec2(floor(points[i]))
    cells[i] = cell
    grid[cell + ivec2(1, 0)] += 1   # trap[outside]: index 2 is outside axis 1 of `grid`, whose size is 2 (item 0)
}

let c = ivec3(7, -7, 2)
assert(all(c // 2 == ivec3(3, -4, 1)) and all(c % 2 == ivec3(1, 1, 0)) and all(c >> 1 == c // 2))
assert(all(c / 2 == vec3(3.5, -3.5, 1)) and all(c * 0.5 == c / 2) and all(c + vec3(0.5) == c + 0.5))
assert(dot(c, c) == 102 and length(ivec2(3, 4)) == 5 and c.zx.y == 7 and c[n - n + 1] == -7)
assert(any(c < 0) and not all(c < 0) and all((0 <= c < 5) == bvec3(false, false, true)))
assert(all(where(c > 0, c, -c) == abs(c)) and all(where(~(c > 0), 0.5, 1) == vec3(1, 0.5, 1)))
assert(all(vec3(c > 2) == vec3(1, 0, 0)) and all(ivec2(-1.5, 2.5) == ivec2(-1, 2)))
assert(i64(ivec2(16777217, 0) @ ivec2(1, 0)) == 16777217)
