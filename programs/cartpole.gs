# Evolves a formula that balances a pole on a cart. Policies are born, scored and bred in this
# script, so on a GPU the whole search is one graph. `gpuvm.Primitives.decode` gives `best` as text.

param population = 4096
param generations = 20
param episodes = 32
param steps = 500
param seed = 1

const LEN = 31
out best: i16[LEN]
# For each generation, the mean of the steps for which its best policy kept the pole up, and the
# mean over all its policies.
out progress: f32[generations]
out average: f32[generations]

primitives P = [+, -, *, sin]
const NUMBERS = [0.1, 0.5, 2.0, 10.0]
# The four numbers of the state, and then those.
const LEAVES = 8

fn below(r: Rng, end: i32) -> i32 { return i32(r.bits() % u32(end)) }

# Barto, Sutton and Anderson's cart (1983). The policy's sign says which way to push.
fn episode(in policy: i16[LEN], r: Rng) -> i32 {
    var state: f32[4]
    for j in 0..4 { state[j] = 0.3 * (r.uniform() - 0.5) }
    for step in 0..steps {
        let force = where(interpret(P, policy, state, NUMBERS) > 0, 10.0, -10.0)
        let angle = state[2]
        let push = (force + 0.05 * state[3] ** 2 * sin(angle)) / 1.1
        let turn = (9.8 * sin(angle) - cos(angle) * push) / (2 / 3 - 0.05 / 1.1 * cos(angle) ** 2)
        state[0] += 0.02 * state[1]
        state[1] += 0.02 * (push - 0.05 / 1.1 * turn * cos(angle))
        state[2] += 0.02 * state[3]
        state[3] += 0.02 * turn
        if not (abs(state[0]) < 2.4 and abs(state[2]) < 0.21) { return step }
    }
    return steps
}

# Where the subtree that starts at `start` ends.
fn end_of(in tree: i16[LEN], start: i32) -> i32 {
    var end = start
    var missing = 1
    while missing > 0 { missing += P.arity(tree[end]) - 1; end += 1 }
    return end
}

# Writes a random subtree from `start`, and gives its end, which is `limit` at most.
fn grow(tree: i16[LEN], start: i32, limit: i32, r: Rng) -> i32 {
    var end = start
    var missing = 1
    while missing > 0 {
        let branches = end + missing + 2 <= limit and r.uniform() < 0.45
        let token = if branches { below(r, P.size) } else { P.size + below(r, LEAVES) }
        tree[end] = token
        missing += P.arity(token) - 1
        end += 1
    }
    return end
}

# Writes `from[start..end]` to `to` from `at`, and gives the end of the copy.
fn append(to: i16[LEN], at: i32, in from: i16[LEN], start: i32, end: i32) -> i32 {
    for j in start..end { to[at + j - start] = from[j] }
    return at + end - start
}

var code: i16[population, LEN]
var next: i16[population, LEN]
var score: i32[population]

fn tournament(r: Rng) -> i32 {
    var winner = below(r, population)
    for _ in 0..6 {
        let rival = below(r, population)
        if score[rival] > score[winner] { winner = rival }
    }
    return winner
}

# One of the mother's subtrees is replaced by one of the father's, or else by a new one.
fn breed(child: i16[LEN], in mother: i16[LEN], in father: i16[LEN], r: Rng) {
    let size = end_of(mother, 0)
    let cut = below(r, size)
    let rest = end_of(mother, cut)
    let limit = LEN - (size - rest)
    let start = below(r, end_of(father, 0))
    let end = end_of(father, start)
    var at = append(child, 0, mother, 0, cut)
    if at + end - start <= limit and r.uniform() < 0.7 {
        at = append(child, at, father, start, end)
    } else {
        at = grow(child, at, limit, r)
    }
    let _ = append(child, at, mother, rest, size)
}

parallel k in 0..population {
    var r = rng(seed, k)
    let _ = grow(code[k], 0, LEN, r)
}
for generation in 0..generations {
    parallel k in 0..population { score[k] = 0 }
    parallel k in 0..population, e in 0..episodes {
        var r = rng(seed + 1, e)
        score[k] += episode(code[k], r)
    }

    # The high word is a policy's score, and the low word is its number.
    var top: i64 = 0
    parallel k in 0..population { top max= i64(score[k]) << 32 | k }
    parallel k in 0..population { average[generation] += f32(score[k]) / episodes / population }
    let champion = i32(top)
    progress[generation] = f32(top >> 32) / episodes
    parallel j in 0..LEN { best[j] = code[champion, j] }

    parallel k in 0..population {
        var r = rng(seed + 2 + generation, k)
        if k == champion {
            let _ = append(next[k], 0, code[k], 0, LEN)
        } else {
            breed(next[k], code[tournament(r)], code[tournament(r)], r)
        }
    }
    swap(code, next)
}

# given: population = 100
# given: generations = 5
# given: episodes = 4
# given: steps = 60
# expect: progress[4] = 60
# scale: large
