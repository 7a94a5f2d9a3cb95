# body: policy = state[0] + x2
# body: policy = { var s = 0.0; for j in 0..4 { s += state[j] }; return s }
extern fn policy[m](in state: f32[4], in x: f32[3]) -> f32
out y: f32[m]       # expect: y = [8, 10]
var shared: f32[3] = [5, 6, 7]
parallel k in 0..m {
    var state: f32[4] = [1, 2, 3, 4]
    y[k] = policy[k](state, shared)
}
