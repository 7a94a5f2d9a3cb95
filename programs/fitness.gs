# Scores formulas that arrive at run time, all in one launch: the inner loop of symbolic regression.

in a: f32[n]
in b: f32[n]
in target: f32[n]
extern fn model[m](a: f32, b: f32) -> f32
out loss: f32[m]

parallel k in 0..m, i in 0..n { loss[k] += (model[k](a[i], b[i]) - target[i]) ** 2 }

# given: a = [1, 2, 3]
# given: b = [4, 5, 6]
# given: target = [4, 10, 18]
# body: model = a * b
# body: model = a + b
# body: model = b^2 / 2
# expect: loss = [0, 91, 22.25]
