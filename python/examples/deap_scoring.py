"""DEAP breeds formulas for Pagie's function, and gpuvm scores each generation in one call.

python python/examples/deap_scoring.py --population 2000
"""

import argparse
import operator
import random
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from deap import algorithms, base, creator, gp, tools
from numpy.typing import NDArray

import gpuvm

SCORER = gpuvm.compile("""
    in x: f32[n, d]
    in y: f32[n]
    in code: i16[m, len]
    in constants: f32[m, len]
    out loss: f32[m]

    fn div(a: f32, b: f32) -> f32 { return where(abs(b) > 1e-6, a / b, 1) }
    primitives P = [+, -, *, div, sin, cos]

    parallel k in 0..m, i in 0..n {
        loss[k] += (interpret(P, code[k], x[i], constants[k]) - y[i]) ** 2 / n
    }
""")
# DEAP's names for the primitives and then the inputs, in the order of their tokens.
NAMES = ["add", "sub", "mul", "div", "sin", "cos", "ARG0", "ARG1"]
TOKENS = {name: token for token, name in enumerate(NAMES)}


def to_arrays(trees: list[Any]) -> tuple[NDArray[np.int16], NDArray[np.float32]]:
    """DEAP's trees are in prefix order too. Each constant keeps its node's position."""
    shape = len(trees), max(map(len, trees))
    code, constants = np.zeros(shape, np.int16), np.zeros(shape, np.float32)
    for k, tree in enumerate(trees):
        for j, node in enumerate(tree):
            code[k, j] = TOKENS.get(node.name, len(TOKENS) + j)
            constants[k, j] = 0 if node.name in TOKENS else node.value
    return code, constants


def score(table: dict[str, Any], trees: Iterable[Any]) -> list[tuple[float]]:
    if not (trees := list(trees)):
        return []
    code, constants = to_arrays(trees)
    loss = SCORER(table, code=code, constants=constants)["loss"]
    return [(value,) for value in np.nan_to_num(loss, nan=np.inf).tolist()]


def make_toolbox(table: dict[str, Any]) -> Any:
    # DEAP never calls the primitives here, so it needs only their names and arities.
    primitives = gp.PrimitiveSet("policy", 2)
    for name, arity in zip(NAMES, SCORER.primitives("P").arities, strict=False):
        primitives.addPrimitive(None, arity, name)
    primitives.addEphemeralConstant("number", partial(random.uniform, -2, 2))
    creator.create("Loss", base.Fitness, weights=(-1.0,))
    creator.create("Tree", gp.PrimitiveTree, fitness=creator.Loss)

    toolbox, short = base.Toolbox(), gp.staticLimit(len, 63)
    toolbox.register("tree", lambda: creator.Tree(gp.genHalfAndHalf(primitives, 1, 4)))
    toolbox.register("select", tools.selTournament, tournsize=5)
    toolbox.register("mate", short(gp.cxOnePoint))
    small = partial(gp.genGrow, min_=0, max_=2)
    toolbox.register("mutate", short(gp.mutUniform), expr=small, pset=primitives)
    # DEAP scores a generation as `map(evaluate, trees)`.
    toolbox.register("evaluate", score, table)
    toolbox.register("map", operator.call)
    return toolbox


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--population", type=int, default=1000)
    parser.add_argument("--generations", type=int, default=30)
    parser.add_argument("--rows", type=int, default=4096)
    arguments = parser.parse_args()

    random.seed(0)
    x = np.random.default_rng(0).uniform(-5, 5, (arguments.rows, 2)).astype(np.float32)
    y = (1 / (1 + x**-4)).sum(axis=1)
    toolbox, best = make_toolbox({"x": x, "y": y}), tools.HallOfFame(1)
    trees = [toolbox.tree() for _ in range(arguments.population)]
    algorithms.eaSimple(trees, toolbox, 0.8, 0.2, arguments.generations, None, best, verbose=False)

    print(SCORER.primitives("P").decode(*to_arrays(best[:]), ["a", "b"])[0])
    print(f"R² = {1 - best[0].fitness.values[0] / y.var():.4f}")


if __name__ == "__main__":
    main()
