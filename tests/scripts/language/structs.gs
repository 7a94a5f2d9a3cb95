struct Motion { at: vec2, speed: vec2 }
struct Body {
    id: i64
    motion: Motion
    alive: bool
}
param push = Motion(at = vec2(0), speed = vec2(1, 0))   # given: push.speed = [0, 2]
const FIRST = Body(alive = true, id = 1 << 40, motion = Motion(at = vec2(9), speed = vec2(0)))

# given: bodies.id = [1, 2]
# given: bodies.motion.at = [[0, 0], [1, 1]]
# given: bodies.motion.speed = [[1, 0], [0, 1]]
# given: bodies.alive = [true, false]
# expect: bodies.id = [1, 1099511627776]
# expect: bodies.motion.at = [[1, 2], [9, 9]]
# expect: bodies.alive = [true, true]
inout bodies: Body[n]
out sum: Motion         # expect: sum.at = [10, 11]

fn moved(m: Motion) -> Motion {
    m.speed += push.speed
    m.at += m.speed
    return m
}

parallel i in 0..n {
    var body: Body
    body = bodies[i]
    let before = body
    body.motion = moved(body.motion)
    assert(before.motion.at.x == i, "a `let` is a copy")
    bodies[i] = where(body.alive, body, FIRST)
    sum.at += bodies[i].motion.at
}
print("{}", bodies[0].motion)   # prints: Motion(at = vec2(1.0, 2.0), speed = vec2(1.0, 2.0))
