# Interval arithmetic, which shows that a formula has no pole between the rows that it was fitted
# to (Keijzer, 2003).

use "trees.gs"

struct Interval { low: f32, high: f32 }

fn _between(a: f32, b: f32) -> Interval { return Interval(low = min(a, b), high = max(a, b)) }

fn _hull(a: Interval, b: Interval) -> Interval {
    return Interval(low = min(a.low, b.low), high = max(a.high, b.high))
}

fn _scaled(a: Interval, factor: f32) -> Interval { return _between(a.low * factor, a.high * factor) }

fn _is_sine(token: i32) -> bool { return token == P.token("sin") or token == P.token("cos") }

# Whether `a` holds `phase` plus some multiple of `period`.
fn _meets(a: Interval, phase: f32, period: f32) -> bool {
    return ceil((a.low - phase) / period) <= floor((a.high - phase) / period)
}

# The point nearest to zero, and then points that are spread evenly from end to end.
fn _point(a: Interval, i: i32, count: i32) -> f32 {
    return if i == 0 { clamp(0, a.low, a.high) } else { mix(a.low, a.high, (i - 1) / (count - 2)) }
}

# The values that a primitive takes. Unless it is periodic, a built-in has its extremes and poles
# where its operands are at their ends, or zero. The caller's own functions can only be sampled.
fn _image(token: i32, a: Interval, b: Interval, c: Interval) -> Interval {
    if token == ADD { return Interval(low = a.low + b.low, high = a.high + b.high) }
    if token == MUL { return _hull(_scaled(a, b.low), _scaled(a, b.high)) }

    let arity = P.arity(token)
    let count = where(token < FIRST_OWN, 3, where(arity == 1, 18, 6))
    var image = Interval(low = inf, high = -inf)
    for i in 0..count, j in 0..where(arity > 1, count, 1), k in 0..where(arity > 2, count, 1) {
        let value = P.apply(token, _point(a, i, count), _point(b, j, count), _point(c, k, count))
        image = _hull(image, _between(value, value))
    }
    if _is_sine(token) {
        let crest: f32 = where(token == P.token("sin"), pi / 2, 0)
        if _meets(a, crest, 2 * pi) { image.high = 1 }
        if _meets(a, crest + pi, 2 * pi) { image.low = -1 }
    }
    if token == P.token("tan") and _meets(a, pi / 2, pi) { image.high = inf }
    return image
}

# How far a tree is from deserving trust, in nats. That is infinite unless every subtree is finite for
# all inputs in `box`, and the whole lies within `limits`. Otherwise it is the penalty of its sines,
# since one that has many periods can fit any noise.
fn risk(in tree: Node[LEN], in box: Interval[_], limits: Interval) -> f32 {
    var stack: Interval[DEPTH]
    var height = 0
    var nats: f32 = 0
    for at in end_of(tree, 0) - 1..=0 by -1 {
        let node = tree[at]
        var values = _between(1, 1)
        if node.token >= P.size {
            values = box[node.token - P.size]
        } else if node.token != ONE {
            let a = stack[height - 1]
            values = _image(node.token, a, stack[max(height - 2, 0)], stack[max(height - 3, 0)])
            if _is_sine(node.token) { nats += 3 * log(1 + (a.high - a.low) / (2 * pi)) }
        }
        values = _scaled(values, node.weight)
        if not (isfinite(values.low) and isfinite(values.high)) { return inf }
        height += 1 - P.arity(node.token)
        stack[height - 1] = values
    }
    return where(limits.low <= stack[0].low and stack[0].high <= limits.high, nats, inf)
}
