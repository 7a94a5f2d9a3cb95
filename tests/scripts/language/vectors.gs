in p: vec3[n]           # given: p = [[1, 2, 2], [0, 3, 4]]
param tint = vec3(1, 0.5, 2)
out v: vec3[9]
# expect: v = [[2, 2, 5], [2, 2, 1], [0, 0.6, 0.8], [2, -4, 3], [1, -2, 2], [1, 2, 7], [1, 4, 4],
#     [1, 1.5, 1.5], [0, 3, 4]]
out s: f32[3]           # expect: s = [14, 3, 4]
out q: vec4[2]          # expect: q = [[2, 1, 13, 4], [7, 5, 0, 6]]

v[0] = p[0] * tint + 1
v[1] = p[0].zyx
v[2] = normalize(p[1])
v[3] = cross(p[0], p[1])
v[4] = reflect(p[0], vec3(0, 1, 0))
v[5] = vec3(p[0].rg, 7)
v[6] = p[0] ** 2
v[7] = min(p[0], 1.5)
v[8] = if n > 1 { p[1] } else { p[0] }
s[0] = dot(p[0], p[1]); s[1] = length(p[0]); s[2] = (p[1] * 2).zz.x / 2

var w = vec4(1, 2, 3, 4)
w.xy = w.yx
w.z += 10
q[0] = w
q[1].wy = vec2(6, 5)
q[1].zyx.z = 7
