struct Body { at: vec2, id: i32 }
out table: i32[2, 4]    # expect: table = [[1, 2, 5, 9], [0, 1, 3, 8]]
out keys: f32[4]        # expect: keys = [-1, 2, 3, 0]
out bodies: Body[4]     # expect: bodies.id = [2, 1, 0, 3]
                        # expect: bodies.at = [[2, -2], [1, -1], [0, 0], [3, -3]]
out pairs: i32[4, 2]    # expect: pairs = [[0, 1], [6, 7], [2, 3], [4, 5]]
out found: i32[2]       # expect: found = [3, 1]
const START: i32[2, 4] = [[9, 1, 5, 2], [0, 0, 0, 0]]
const KEYS = [3.0, 2.0, -1.0, 0.0]
table = START
keys = KEYS
parallel i in 0..4 {
    bodies[i] = Body(at = vec2(i, -i), id = i)
    for j in 0..2 { pairs[i, j] = 2 * i + j }
}
fn arrange(a: i32[2, n]) -> i32 {
    sort(a[0])
    return scan(a[0], a[1])
}
print("{}", arrange(table))     # prints: 17
sort(keys, bodies, count = 3)
found[0] = argmax(table[1])
found[1] = argmax(keys, count = 2)
for again in 0..1 {
    var small: f32[4]
    small = keys
    sort(small, pairs)
}
