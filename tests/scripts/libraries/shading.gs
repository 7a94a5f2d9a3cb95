# The example library, at points whose answers can be worked out by hand.
use "../../../programs/lib/shading.gs"
out distances: f32[7]       # expect: distances = [3, 5, -1, 0.7320508, -0.5, 4.5, 0.75] within 1e-6
out colours: vec3[3]        # expect: colours = [[0.0129, 0.7354, 1], [0.5, 1, 3], [0.04, 0.04, 0.04]] within 1e-4
out turned: vec3            # expect: turned = [3, 2, -1] within 1e-6

distances[0] = sphere(vec3(0.0, 3.0, 4.0), 2)
distances[1] = box(vec3(4.0, 6.0, 0.0), vec3(1.0, 2.0, 3.0), 0)
distances[2] = box(vec3(0.0), vec3(1.0, 2.0, 3.0), 0.5)
distances[3] = box(vec3(1.0), vec3(1.0), 1)
distances[4] = torus(vec3(2.0, 0.0, 0.0), 2, 0.5)
distances[5] = torus(vec3(0.0, 0.0, 4.0), 3, 0.5)
distances[6] = blend(1, 1, 1)
const STOPS = [vec3(0.0), vec3(0.0, 1.0, 2.0), vec3(1.0, 1.0, 4.0)]
colours[0] = to_srgb(vec3(0.001, 0.5, 1.0))
colours[1] = gradient(STOPS, 0.75)
colours[2] = fresnel(paint(vec3(1.0), 1), 1)
turned = turn(vec3(1.0, 2.0, 3.0), pi / 2)

parallel i in 0..16 {
    var r = rng(5, i)
    let p = 20 * vec3(r.uniform(), r.uniform(), r.uniform()) - 10
    assert(noise(floor(p)) == 0, "noise is 0 on the grid")
    assert(0 < abs(noise(p)) <= 1 and abs(fbm(p, 3)) <= 1, "noise is in -1..1")
    let edge = vec3(floor(p.x), p.yz)
    assert(abs(noise(edge - 1e-3) - noise(edge + 1e-3)) < 0.02, "noise is smooth across cells")
    let nearest = cells(floor(p) + scatter(floor(p)))
    assert(nearest.x == 0 < nearest.y, "each cell has its point")
}

assert(all(film(vec3(-1, 2e19, inf)) == vec3(0, 1, 1)))
assert(blend(1, 2, 0) == 1 and blend(1, 1, 0) == 1)

# The second nearest point to this one lies outside the 27 cells around it.
let lonely = vec3(4.99129424, -18.41965263, 5.93472707)
var within = 0
for x in -3..=3, y in -3..=3, z in -3..=3 {
    let cell = floor(lonely) + vec3(x, y, z)
    if length(cell + scatter(cell) - lonely) <= cells(lonely).y { within += 1 }
}
assert(within == 2)
