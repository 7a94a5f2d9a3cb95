# Symbolic regression: some generations of a search for formulas that give `y` from a row of `x`.
#
# Each **island** keeps the best tree that it has found of each size, its **elites**, as in
# MAP-Elites (Mouret and Clune, 2015). In a generation, children are bred from those, have their
# coefficients fitted, and take the place of any worse elite of their size. Islands start afresh from
# time to time. The **front** is an island that never does, and that every child may enter.

use "bounds.gs"
use "fitting.gs"
use "variation.gs"

in x: f32[rows, inputs]
in y: f32[rows]
in weights: f32[rows]               # They add up to 1.
in box: Interval[inputs]            # Where a formula must have no pole,
param low = -inf                    # and the values that it must keep between there.
param high = inf
param exact: f32                    # A loss that is only rounding.

param max_size: i32
param most_coefficients = COEFFICIENTS
param allowed: i64                  # A bit for each primitive that may be used.
param has_squares = true            # Whether a square counts as one node.

param seed: i64
param first: i32                    # The generations that earlier runs have made.
param generations: i32
param population: i32               # The children of a generation.
param attempts = 2                  # The trees that are bred for each.
param iterations = 3                # Of Levenberg-Marquardt, for each child.
param focus = 0.25                  # The share of children whose parent is on the front.
param parsimony = 0.01              # The most that a node can count against a parent's log loss.
param bias = 1.0                    # Below 1, large parents are picked more often than small ones.
param lifespan = 64                 # The generations of the islands that start afresh most often.
param mixing = 0.1                  # The share of donors that come from another island.
param scales = true                 # Whether a child is scaled to the target before its fit.

# The elites from the last run, and any other trees that are to join them.
in founders: Node[islands, max_size + 1, LEN]
in migrants: Node[migrant_count, LEN]
out elites: Node[islands, max_size + 1, LEN]
out front: Node[max_size + 1, LEN]
out front_losses: f32[max_size + 1]

const FRONT = 0
const NO_KEY: i64 = 0x7FFF_FFFF_FFFF_FFFF
let sizes = max_size + 1
assert(islands * sizes + migrant_count <= population, "the population is too small to score its founders")

var losses: f32[islands, sizes]

# ---- Selection

# Islands live for 1, 2, 4 or 8 lifespans.
fn life_of(island: i32) -> i32 { return lifespan << island % 4 }

# In each life an island has only some of the functions, so that islands try different things.
fn primitives_of(island: i32, generation: i32) -> PrimitiveSet {
    var r = rng(seed - 1, i64(island) << 32 | generation // life_of(island))
    let functions = i64(r.bits()) << 32 | i64(r.bits())
    let arithmetic: i64 = (2 << SQUARE) - 1
    return PrimitiveSet(inputs = inputs, primitives = allowed & where(island == FRONT, -1, arithmetic | functions))
}

# The size of a parent: the best elite up to a random size, at a random penalty for each node. At times
# the penalty is negative, so that elites which smaller ones beat have children too. No tree has
# size 0, so that stands for none.
fn pick(island: i32, r: Rng) -> i32 {
    let limit = sizes * r.uniform() ** bias
    let penalty = if chance(r, 0.25) { -1 } else { parsimony * r.uniform() ** 2 }
    var winner = 0
    var least = inf
    for size in 1..sizes {
        if size > limit and winner > 0 { break }
        let score = log(losses[island, size]) + penalty * size
        if score < least { winner = size; least = score }
    }
    return winner
}

# ---- Breeding

# Many trees that are bred are too large, or have been tried. So each child is the best of several.
struct Candidate { island: i32, size: i32, hash: i32, flaws: i32 }
const MAY_HAVE_POLE = 1
const TRIED = 2
const UNUSABLE = 4
var candidate_trees: Node[population, attempts, LEN]
var candidates: Candidate[population, attempts]
var tried: bool[256 * population]

# Gives a number that stands for the parent.
fn breed(tree: Node[LEN], island: i32, generation: i32, r: Rng) -> u32 {
    let size = pick(island, r)
    copy(tree, elites[island, size])
    let donor_island = if island == FRONT or chance(r, mixing) { below(r, islands) } else { island }
    let donor = elites[donor_island, pick(donor_island, r)]
    vary(tree, donor, primitives_of(island, generation), size + 4 > max_size, x[below(r, rows)], r)
    return to_bits(losses[island, size]) + u32(island)
}

# The founders and the migrants are the first children, since the rows may have changed.
fn load_initial(tree: Node[LEN], k: i32) -> i32 {
    let migrant = k - islands * sizes
    if migrant < 0 {
        copy(tree, founders[k // sizes, k % sizes])
        return k // sizes
    }
    if migrant < migrant_count { copy(tree, migrants[migrant]) } else { tree[0].token = END }
    return islands - 1
}

# The same for the same parent, nodes and signs.
fn hash_of(in tree: Node[LEN], parent: u32) -> i32 {
    var hash = parent
    for at in 0..end_of(tree, 0) {
        let node = tree[at]
        let symbol = 4 * node.token + 2 * i32(has_coefficient(node)) + i32(node.weight < 0)
        hash = (hash + u32(symbol)) * 0x9E3779B1
        hash ^= hash >> 15
    }
    return i32(hash % u32(len(tried)))
}

# ---- The search

var children: Node[population, LEN]
var chosen: Candidate[population]
var code: i16[population, TOKENS]
var constants: f32[population, COEFFICIENTS]
var means: Moments[population]
var child_losses: f32[population]
# For each island and size, the best child's loss in the high word and its number in the low one.
var best_keys: i64[islands, sizes]

parallel island in 0..islands, size in 0..sizes {
    elites[island, size, 0].token = END
    losses[island, size] = inf
    best_keys[island, size] = NO_KEY
}

for generation in first - 1..first + generations {
    let is_founding = generation < first
    let tries = where(is_founding, 1, attempts)

    # Breed some candidates of each child.
    parallel k in 0..population, attempt in 0..tries {
        var r = rng(seed, (i64(generation) * population + k) * attempts + attempt)
        var island = if k < focus * population { FRONT } else { k % islands }
        var tree: Node[LEN]
        var parent: u32 = 0
        if is_founding { island = load_initial(tree, k) } else { parent = breed(tree, island, generation, r) }
        var candidate = Candidate(island = island, size = TOO_LARGE, hash = 0, flaws = UNUSABLE)
        if tree[0].token != END {
            gather_weights(tree)
            candidate.hash = hash_of(tree, parent)
            candidate.flaws = where(tried[candidate.hash], TRIED, 0)
            if not isfinite(value(tree, 0, x[k % rows])) { candidate.flaws = TRIED | MAY_HAVE_POLE }
        }
        candidates[k, attempt] = candidate
        copy(candidate_trees[k, attempt], tree)
    }

    # Measure them.
    parallel k in 0..population, attempt in 0..tries {
        if candidates[k, attempt].flaws == UNUSABLE { continue }
        let tree = candidate_trees[k, attempt]
        let size = measure(tree, has_squares)
        candidates[k, attempt].size = size
        if size > max_size or count_coefficients(tree) > most_coefficients {
            candidates[k, attempt].flaws = UNUSABLE
        } else if k % 4 != 0 and risk(tree, box, Interval(low = -inf, high = inf)) == inf {
            # A law may have a pole, so not every child is judged by this.
            candidates[k, attempt].flaws |= MAY_HAVE_POLE
        }
    }

    # Keep the one with the fewest flaws. A child that has none to use gets a loss of NaN.
    parallel k in 0..population {
        var best = 0
        for attempt in 1..tries {
            if candidates[k, attempt].flaws < candidates[k, best].flaws { best = attempt }
        }
        chosen[k] = candidates[k, best]
        if chosen[k].flaws != UNUSABLE {
            copy(children[k], candidate_trees[k, best])
            tried[chosen[k].hash] = true
        } else {
            children[k, 0] = Node(token = ONE, weight = nan)
            children[k, 1].token = END
        }
        encode(children[k], inputs, code[k], constants[k])
        means[k] = Moments(f = 0, e = 0, ff = 0, fe = 0)
    }

    # Scale the children, and then fit them.
    if IS_LEAST_SQUARES and scales and not is_founding {
        parallel k in 0..population, i in 0..rows {
            let f = interpret(P, code[k], x[i], constants[k])
            means[k].f += weights[i] * f
            means[k].e += weights[i] * (y[i] - f)
            means[k].ff += weights[i] * f * f
            means[k].fe += weights[i] * f * (y[i] - f)
        }
        parallel k in 0..population {
            rescale(children[k], means[k])
            encode(children[k], inputs, code[k], constants[k])
        }
    }
    fit(code, constants, child_losses, x, y, weights, where(is_founding, 0, iterations))

    # Each competes with the others of its size. Unless it is exact, its risk counts against it, and one that
    # may have a pole cannot enter the front.
    parallel k in 0..population {
        if not child_losses[k] < inf { continue }
        take_constants(children[k], constants[k])
        let loss = max(child_losses[k], exact)
        let nats = if loss == exact { 0 } else { risk(children[k], box, Interval(low = low, high = high)) }
        let key = i64(to_bits(loss * min(exp(2 * nats / rows), 4))) << 32 | k
        if nats < inf { best_keys[FRONT, chosen[k].size] min= key }
        if chosen[k].island != FRONT { best_keys[chosen[k].island, chosen[k].size] min= key }
    }

    # The best child of each size replaces a worse elite, unless the island's life is over.
    parallel island in 0..islands, size in 0..sizes {
        let key = best_keys[island, size]
        let loss = f32_from_bits(u32(key >> 32))
        best_keys[island, size] = NO_KEY
        if island != FRONT and not is_founding and (generation + 1) % life_of(island) == 0 {
            elites[island, size, 0].token = END
            losses[island, size] = inf
        } else if loss < losses[island, size] {
            copy(elites[island, size], children[i32(key)])
            losses[island, size] = loss
        }
    }
}

parallel size in 0..sizes {
    copy(front[size], elites[FRONT, size])
    front_losses[size] = losses[FRONT, size]
}
