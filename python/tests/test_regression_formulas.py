"""The regressor's algebra and its `.gs` libraries, on random trees, beside plain NumPy."""

from fractions import Fraction

import numpy as np
import pytest
import sympy

import gpuvm
from gpuvm.sklearn import _formula, _printing, _trees
from gpuvm.sklearn._formula import Input, atom
from gpuvm.sklearn._problem import SOURCES, Problem

PROBLEM = Problem.read("+ * / square cos exp log sin sqrt tan", None, 50, None)
NAMES = ["a", "b", "c"]
INPUTS = [atom(Input(column)) for column in range(3)]
ONE, FIRST_INPUT = -2, len(PROBLEM.primitives)
NUMPY = {"+": np.add, "*": np.multiply, "inv": np.reciprocal}


def random_nodes(rng, depth):
    weight = rng.choice([1.0, 1.0, -1.0, rng.normal()])
    if depth == 0 or rng.random() < 0.15:
        return [(FIRST_INPUT + rng.integers(3), weight)]
    token = rng.choice([0, 0, 1, 1, 1, rng.integers(FIRST_INPUT), rng.integers(FIRST_INPUT)])
    operands = [random_nodes(rng, depth - 1) for _ in range(PROBLEM.arities[token])]
    if token == 0 and rng.random() < 0.3:
        operands[0] = [(ONE, rng.normal())]
    return [(token, weight), *(node for it in operands for node in it)]


def random_trees(count, real):
    rng = np.random.default_rng(1)
    return _trees.stack([random_nodes(rng, 4) for _ in range(count)], 64, real)


def values(tree, x):
    nodes = iter(tree.tolist())

    def subtree():
        token, weight = next(nodes)
        if token == ONE or token >= FIRST_INPUT:
            return weight * (np.ones(len(x)) if token == ONE else x[:, token - FIRST_INPUT])
        name = PROBLEM.primitives[token]
        function = NUMPY.get(name) or getattr(np, name)
        return weight * function(*(subtree() for _ in range(PROBLEM.arities[token])))

    with np.errstate(all="ignore"):
        return subtree()


def simplified(tree, has_squares=True):
    return _formula.factor_out(_trees.to_formula(tree, PROBLEM, INPUTS), has_squares)


@pytest.mark.parametrize("has_squares", [True, False])
def test_simplifying_and_printing_keep_the_values(has_squares):
    x, checked = np.random.default_rng(0).uniform(0.5, 2, (5, 3)), 0
    for tree in random_trees(300, np.float64):
        wanted = values(tree, x)
        if not (np.abs(wanted) < 1e6).all():
            continue
        formula = simplified(tree, has_squares)
        text = _printing.text(formula, NAMES, has_squares)
        assert has_squares or "**" not in text
        got = eval(text, vars(np) | dict(zip(NAMES, x.T, strict=True)))
        assert np.allclose(got, wanted, rtol=1e-6, atol=1e-9), text
        (again,) = _trees.stack([_trees.to_nodes(formula, PROBLEM)], 256, np.float64)
        assert np.allclose(values(again, x), wanted, rtol=1e-6, atol=1e-9), text
        checked += 1
    assert checked > 150


def test_the_libraries_measure_and_bound_trees(tier, tmp_path):
    for path in SOURCES.glob("*.gs"):
        (tmp_path / path.name).write_text(path.read_text())
    problem = (SOURCES / "problem.gs").read_text()
    line = next(it for it in problem.splitlines() if it.startswith("primitives"))
    problem = problem.replace(line, f"primitives P = [{', '.join(PROBLEM.primitives)}]")
    (tmp_path / "problem.gs").write_text(problem.replace("OWN = 9", f"OWN = {FIRST_INPUT}"))
    source = """use "bounds.gs"
        inout trees: Node[m, LEN]; in box: Interval[_]; out sizes: i32[m]; out bounded: bool[m]
        parallel k in 0..m {
            gather_weights(trees[k])
            sizes[k] = measure(trees[k], true)
            bounded[k] = risk(trees[k], box, Interval(low = -50, high = 50)) < inf
        }"""
    before = random_trees(200, np.float32)
    trees, low, high = before.copy(), [-1, 0.5, 0], [2, 3, 1]
    script = gpuvm.compile(source, folder=tmp_path, tier=tier)
    results = script(trees=trees, box={"low": low, "high": high})

    x = np.random.default_rng(0).uniform(low, high, (2000, 3))
    assert 50 < results["bounded"].sum() < 190
    for old, tree, size, is_bounded in zip(before, trees, results["sizes"], results["bounded"]):
        if is_bounded:
            assert np.abs(values(tree, x)).max() <= 50.01
            assert np.allclose(values(tree, x), values(old, x), rtol=1e-2, atol=1e-2)
            # Else the search's largest formulas would be dropped as too large.
            assert _formula.size(simplified(tree), True) <= size


@pytest.mark.parametrize(
    ("nodes", "text", "size"),
    [
        ("+ a a", "2*a", 1),
        ("* a inv * a b", "1/b", 3),
        ("* a * b a", "a**2*b", 4),
        ("square sqrt + a b", "a + b", 3),
        ("* exp a inv exp b", "exp(a - b)", 4),
        ("log exp c", "c", 1),
        ("inv inv sin a", "sin(a)", 2),
    ],
)
def test_rules(nodes, text, size):
    tokens = [*PROBLEM.primitives, *NAMES]
    (tree,) = _trees.stack([[(tokens.index(it), 1) for it in nodes.split()]], 64)
    formula = simplified(tree)
    assert (_printing.text(formula, NAMES, True), _formula.size(formula, True)) == (text, size)


def test_sympy_gets_exact_numbers_and_expands_simple_functions():
    own = {
        "aq": "fn aq(p: f32, q: f32) -> f32 { return p / sqrt(1 + square(q)) }",
        "long": "fn long(p: f32) -> f32 { let q = p + 1; return q }",
    }
    calls = [_formula.call("aq", *INPUTS[:2]), _formula.call("long", INPUTS[2])]
    formula = _formula.multiply([(it, 1) for it in calls], Fraction(2, 3))
    a, b, c = sympy.symbols("E, lambda, x_1")
    wanted = 2 * a / sympy.sqrt(1 + b**2) * sympy.Function("long")(c) / 3
    assert _printing.to_sympy(formula, ["E", "lambda", "x_1"], own) == wanted


def test_sympy_expands_nothing_that_it_would_misread():
    for source in [
        "const E = 3.0\nfn g(p: f32) -> f32 { return sin(E * p) }",
        "fn g(p: f32) -> f32 { return p + f32(p > 3) }",
        "fn g(p: f32) -> f32 { return where(p == 3, 1, p) }",
    ]:
        found = _printing.to_sympy(_formula.call("g", INPUTS[0]), NAMES, {"g": source})
        assert found == sympy.Function("g")(sympy.Symbol("a"))
    equal = _printing.to_sympy(_formula.call("==", *INPUTS[:2]), NAMES, {})
    assert [equal.subs({"a": 1, "b": b}) for b in (1, 2)] == [1, 0]
