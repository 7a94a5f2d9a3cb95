# Mutation and crossover.
#
# Most changes to a good formula ruin it. So the commonest ones here leave its values as they were,
# and only give the fit something new to use. The rest mostly keep the changed subtree's scale.

use "trees.gs"

# What a tree may be made of: a number of inputs, and a bit for each primitive.
struct PrimitiveSet { inputs: i32, primitives: i64 }

# The most nodes in a new subtree, and the most that one mutation adds.
const _PIECE = 10
const _GROWTH = _PIECE + 5

fn below(r: Rng, end: i32) -> i32 { return i32(r.bits() % u32(end)) }
fn chance(r: Rng, probability: f32) -> bool { return r.uniform() < probability }
fn _either_sign(r: Rng) -> f32 { return where(chance(r, 0.5), 1, -1) }

fn _allows(set: PrimitiveSet, token: i32) -> bool { return (set.primitives >> token & 1) != 0 }

# One of the allowed primitives from `first` on, or `END` if there is none.
fn _any_primitive(set: PrimitiveSet, first: i32, r: Rng) -> i32 {
    var bits = set.primitives >> first << first
    if bits == 0 { return END }
    for _ in 0..below(r, i32(popcount(bits))) { bits &= bits - 1 }
    return i32(ctz(bits))
}

fn _plain(token: i32) -> Node { return Node(token = token, weight = 1) }
fn _any_input(set: PrimitiveSet, r: Rng) -> Node { return _plain(P.size + below(r, set.inputs)) }

# Makes room for `count` nodes before `at`.
fn _open(tree: Node[LEN], at: i32, count: i32) {
    var end = at
    while tree[end].token != END { end += 1 }
    for from in end..=at by -1 { tree[from + count] = tree[from] }
}

fn _insert(tree: Node[LEN], at: i32, node: Node) {
    _open(tree, at, 1)
    tree[at] = node
}

fn _add_constant(tree: Node[LEN], at: i32, constant: f32) {
    _open(tree, at, 2)
    tree[at] = _plain(ADD)
    tree[at + 1] = Node(token = ONE, weight = constant)
}

fn _remove(tree: Node[LEN], start: i32, end: i32) {
    for from in end..LEN {
        tree[start + from - end] = tree[from]
        if tree[from].token == END { break }
    }
}

# Scales the subtree at `at` so that it has the value `wanted` at `row`.
fn _match(tree: Node[LEN], at: i32, wanted: f32, in row: f32[_]) {
    let factor = wanted / value(tree, at, row)
    if isfinite(factor) and factor != 0 { tree[at].weight *= factor }
}

# Makes the subtree at `at` an operand of `token`, whose other operands are new leaves.
fn _wrap(tree: Node[LEN], at: i32, token: i32, set: PrimitiveSet, in row: f32[_], r: Rng) {
    if token == END { return }
    # Whatever the inputs' units, a function is most useful on numbers that are near 1.
    if token > SQUARE and chance(r, 0.6) {
        let sign = where(chance(r, 0.7), sign(value(tree, at, row)), _either_sign(r))
        _match(tree, at, sign * exp(r.normal()), row)
    }
    for _ in 1..P.arity(token) {
        var leaf = _any_input(set, r)
        if token != MUL and chance(r, 0.4) { leaf = Node(token = ONE, weight = 2 * r.uniform()) }
        if token == ADD { leaf.weight *= _either_sign(r) }
        _insert(tree, where(token <= MUL or chance(r, 0.3), at, end_of(tree, at)), leaf)
    }
    if token == ADD and chance(r, 0.5) {
        _match(tree, at, _either_sign(r) * value(tree, at + 1, row), row)
    }
    if token == MUL and _allows(set, INV) and chance(r, 0.4) { _insert(tree, at, _plain(INV)) }
    _insert(tree, at, _plain(token))
}

# Inserts a small random subtree before `at`.
fn _grow(tree: Node[LEN], at: i32, set: PrimitiveSet, in row: f32[_], r: Rng) {
    _insert(tree, at, _any_input(set, r))
    for _ in 0..(_PIECE - 1) // 3 {
        if chance(r, 0.42) { break }
        let token = if _allows(set, MUL) and chance(r, 0.3) { MUL } else { _any_primitive(set, 0, r) }
        _wrap(tree, at, token, set, row, r)
    }
}

# Inserts a new subtree before `at`: one of the donor's of up to `most` nodes, or a random one.
fn _graft(tree: Node[LEN], at: i32, in donor: Node[LEN], most: i32, set: PrimitiveSet, in row: f32[_], r: Rng) {
    if donor[0].token != END and chance(r, 0.45) {
        let start = below(r, end_of(donor, 0))
        let count = end_of(donor, start) - start
        if 1 < count <= most {
            _open(tree, at, count)
            # Laws often repeat a pattern in other variables.
            let share = where(chance(r, 0.3), 0.8, 0)
            for j in 0..count {
                tree[at + j] = donor[start + j]
                if donor[start + j].token >= P.size and chance(r, share) {
                    tree[at + j].token = _any_input(set, r).token
                }
            }
            return
        }
    }
    _grow(tree, at, set, row, r)
}

# The node at `at` gives way to one of its operands.
fn _prune(tree: Node[LEN], at: i32, r: Rng) {
    let end = end_of(tree, at)
    var kept = at + 1
    for _ in 0..below(r, P.arity(tree[at].token)) { kept = end_of(tree, kept) }
    tree[kept].weight *= tree[at].weight
    _remove(tree, end_of(tree, kept), end)
    _remove(tree, at, kept)
}

# Another input for a leaf, or another primitive of the same arity.
fn _swap_token(tree: Node[LEN], at: i32, set: PrimitiveSet, r: Rng) {
    let arity = P.arity(tree[at].token)
    for _ in 0..4 {
        let token = if arity == 0 { _any_input(set, r).token } else { _any_primitive(set, 0, r) }
        if token != END and token != tree[at].token and P.arity(token) == arity {
            tree[at].token = token
            return
        }
    }
}

# Gives the fit another start: the weights as they are, all 1 or -1, shaken, or with one fewer.
fn _restart_weights(tree: Node[LEN], at: i32, r: Rng) {
    let way = below(r, 4)
    if way == 1 { tree[at].weight = 1 }
    for j in 0..end_of(tree, 0) {
        if way == 2 { tree[j].weight = sign(tree[j].weight) }
        if way == 3 and has_coefficient(tree[j]) and chance(r, 0.3) { tree[j].weight *= 1 + r.normal() }
    }
}

# Turns the subtree `g` at `at` into a factor that is constant at first, such as `1 + 0 * g`.
fn _make_neutral_factor(tree: Node[LEN], at: i32, set: PrimitiveSet, r: Rng) {
    let function = if chance(r, 0.35) { _any_primitive(set, SQUARE, r) } else { END }
    tree[at].weight = 0
    if function != P.token("exp") { _add_constant(tree, at, 1) }
    if P.arity(function) == 1 { _insert(tree, at, _plain(function)) }
}

# Turns the subtree `a` at `at` into one that is nearly proportional to it, such as `log(1 + a / 4)`
# or `exp(a / 4) - 1`.
fn _wrap_near_linear(tree: Node[LEN], at: i32, before: f32, set: PrimitiveSet, r: Rng) {
    let function = _any_primitive(set, INV, r)
    if P.arity(function) != 1 { return }
    let needs_shift = function <= SQUARE or not isfinite(P.apply(function, -1.0))
    tree[at].weight *= 0.5 * r.normal() / before
    if needs_shift { _add_constant(tree, at, 1) }
    _insert(tree, at, _plain(function))
    let origin = P.apply(function, f32(needs_shift))
    if origin != 0 { _add_constant(tree, at, -origin) }
}

# Removes a term, a factor or a function.
fn _shrink(tree: Node[LEN], in row: f32[_], r: Rng) {
    var at = below(r, end_of(tree, 0))
    while at > 0 and P.arity(tree[at].token) == 0 { at -= 1 }
    if P.arity(tree[at].token) == 0 { return }
    let before = value(tree, at, row)
    let keeps_scale = chance(r, where(tree[at].token == ADD, 0.3, 0.9))
    _prune(tree, at, r)
    if keeps_scale { _match(tree, at, before, row) }
}

# Changes a random subtree `a`. New material `g` may come from `donor`, which is crossover. `row` is
# any row of the inputs, at which scales are compared.
fn _mutate(tree: Node[LEN], in donor: Node[LEN], set: PrimitiveSet, in row: f32[_], r: Rng) {
    let length = end_of(tree, 0)
    let at = if chance(r, 0.1) { 0 } else { below(r, length) }
    let before = value(tree, at, row)
    let spare = LEN - 1 - length - _GROWTH
    let roll = below(r, where(spare < 0, 14, 100))
    var keeps_scale = chance(r, 0.8)

    if roll < 6 {
        _restart_weights(tree, at, r)
        return
    } else if roll < 14 {
        _swap_token(tree, at, set, r)
    } else if roll < 22 {
        # f(a)
        _wrap(tree, at, _any_primitive(set, INV, r), set, row, r)
    } else if roll < 27 and _allows(set, ADD) {
        _wrap_near_linear(tree, at, before, set, r)
        keeps_scale = true
    } else if roll < 31 and _allows(set, ADD) {
        # a + c
        _add_constant(tree, at, where(chance(r, 0.6), 0, before * r.normal()))
    } else if roll < 33 {
        # c
        _remove(tree, at + 1, end_of(tree, at))
        tree[at] = _plain(ONE)
    } else {
        let removed = end_of(tree, at) - at
        let replaces = roll < 47 or not _allows(set, where(roll < 69, ADD, MUL))
        if replaces { _remove(tree, at, at + removed) }
        _graft(tree, at, donor, _PIECE + spare + where(replaces, removed, 0), set, row, r)
        if not replaces and roll < 69 {
            # a + 0 * g, or at times a + g or a - g
            if chance(r, 0.75) { tree[at].weight = 0 } else { _match(tree, at, before * r.normal(), row) }
            _insert(tree, at, _plain(ADD))
        } else if not replaces {
            # a * g or a / g, or the same with 1 + 0 * g
            if roll < 85 and _allows(set, ADD) { _make_neutral_factor(tree, at, set, r); keeps_scale = true }
            if _allows(set, INV) and chance(r, 0.45) { _insert(tree, at, _plain(INV)) }
            _insert(tree, at, _plain(MUL))
        }
    }
    if keeps_scale { _match(tree, at, before, row) }
}

# Makes a child of `tree`, by one to four changes. With no parent, it starts from one input.
fn vary(tree: Node[LEN], in donor: Node[LEN], set: PrimitiveSet, is_large: bool, in row: f32[_], r: Rng) {
    if tree[0].token == END {
        tree[1].token = END
        tree[0] = _any_input(set, r)
        if _allows(set, ADD) and chance(r, 0.4) { _add_constant(tree, 0, 1) }
    }
    for _ in 0..where(chance(r, 0.25), 2, 1) {
        let shrinks = chance(r, where(is_large, 0.7, 0.22))
        if shrinks { _shrink(tree, row, r) }
        if not shrinks or chance(r, 0.6) { _mutate(tree, donor, set, row, r) }
    }
}
