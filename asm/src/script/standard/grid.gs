# A hash grid, to find the points near a point. Space is cut into cubes whose side is the radius of
# the search, and those wrap around the axes of the caller's array of cells.

# A search. `index` is the point that it has found last.
struct Neighbours { index: i32, _home: ivec3, _step: i32, _rest: ivec2 }

fn _cube(point: vec3, radius: f32) -> ivec3 { return ivec3(floor(point / radius)) }

# Lists the points cell by cell in `order`, and gives each cell its start and its end in that.
fn build_grid(in points: vec3[n], radius: f32, order: i32[n], cells: ivec2[a, b, c]) {
    var keys: i32[n]
    parallel i in 0..n {
        let cell = _cube(points[i], radius) % ivec3(a, b, c)
        keys[i] = (cell.x * b + cell.y) * c + cell.z
        order[i] = i
    }
    sort(keys, order)
    cells = ivec2(0)
    parallel disjoint k in 0..n {
        let key = keys[k]
        let cell = ivec3(key // (b * c), key // c % b, key % c)
        if k == 0 or keys[k - 1] != key { cells[cell].x = k }
        if k == n - 1 or keys[k + 1] != key { cells[cell].y = k + 1 }
    }
}

fn neighbours(point: vec3, radius: f32) -> Neighbours {
    return Neighbours(index = -1, _home = _cube(point, radius), _step = 0, _rest = ivec2(0))
}

# Moves on to the next point in the cells around the search's own, if there is one.
fn next_neighbour(inout search: Neighbours, in order: i32[n], in cells: ivec2[a, b, c]) -> bool {
    # Along an axis of under three cells, none may be visited twice.
    let span = min(ivec3(a, b, c), 3)
    while search._rest.x == search._rest.y {
        let step = search._step
        if step >= span.x * span.y * span.z { return false }
        let offset = ivec3(step // (span.y * span.z), step // span.z % span.y, step % span.z) - 1
        search._rest = cells[(search._home + offset) % ivec3(a, b, c)]
        search._step += 1
    }
    search.index = order[search._rest.x]
    search._rest.x += 1
    return true
}
