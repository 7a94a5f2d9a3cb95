"""`interpret`, `try` and `Script.primitives`, against NumPy and DEAP."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT

import gpuvm

SOURCE = """
in x: f32[n, d]; in code: i16[m, len]; in constants: f32[m, c]; out y: f32[m, n]
fn pdiv(a: f32, b: f32) -> f32 { return where(abs(b) > 1e-6, a / b, 1) }
primitives P = [+, -, *, pdiv, sqrt]
parallel k in 0..m, i in 0..n { y[k, i] = interpret(P, code[k], x[i], constants[k]) }"""
TEXTS = ["a + 2 * b", "pdiv(a, b - b)", "sqrt(a) - 0.25", "7"]
X = np.random.default_rng(0).random((700, 2), np.float32)


def expected():
    a, b = X.T
    return np.stack([a + 2 * b, np.ones_like(a), np.sqrt(a) - 0.25, np.full_like(a, 7)])


def test_trees_give_what_numpy_does(tier):
    script = gpuvm.compile(SOURCE, tier=tier)
    code, constants = script.primitives("P").encode(TEXTS, ["a", "b"])
    assert (code.dtype, code.shape, constants.dtype) == (np.int16, (4, 5), np.float32)
    assert constants.tolist() == [[2], [0], [0.25], [7]]
    assert np.array_equal(script(x=X, code=code, constants=constants)["y"], expected())


def test_trees_stay_on_the_gpu(cupy, torch):
    script = gpuvm.compile(SOURCE)
    primitives = script.primitives("P")
    code, constants = primitives.encode(TEXTS, ["a", "b"])
    for put in (cupy.asarray, lambda array: torch.as_tensor(array, device="cuda")):
        y = script(x=put(X), code=put(code), constants=put(constants))["y"]
        assert np.array_equal(cupy.asarray(y).get(), expected())
        assert primitives.decode(put(code), put(constants), ["a", "b"])[0] == "a + 2.0 * b"


def test_a_set_survives_pickling_and_describes_itself():
    primitives = pickle.loads(pickle.dumps(gpuvm.compile(SOURCE))).primitives("P")
    assert (len(primitives), primitives.names[2:4]) == (5, ("*", "pdiv"))
    assert primitives.arities == (2, 2, 2, 2, 1)
    assert primitives.decode([[3, 5, 6]], None, ["a", "unit price"]) == ["pdiv(a, `unit price`)"]


def test_bad_arguments_are_named():
    primitives = gpuvm.compile(SOURCE).primitives("P")
    with pytest.raises(gpuvm.CompileError, match="has no primitive `/`") as caught:
        primitives.encode(["a", "a / 2"], ["a"])
    assert [(it.body, it.column) for it in caught.value.diagnostics] == [(1, 1)]
    with pytest.raises(gpuvm.InputError, match=r"`texts\[0\]` must be text"):
        primitives.encode([3], ["a"])
    with pytest.raises(gpuvm.InputError, match="`code`"):
        primitives.decode([[0.5]], None, ["a"])
    with pytest.raises(gpuvm.InputError, match="must be rows of integers"):
        primitives.decode([5], None, ["a"])


def test_a_body_cannot_change_an_in_argument():
    script = gpuvm.compile("""
        extern fn policy[m](in state: f32[4]) -> f32
        out y: f32[m]
        parallel k in 0..m { var state: f32[4]; y[k] = policy[k](state) }""")
    with pytest.raises(gpuvm.CompileError, match="`state` is read-only"):
        script.bodies("policy", ["{ state[0] = 0; return 1 }"])


def test_a_tried_body_cannot_write_a_shared_array():
    script = gpuvm.compile("""
        extern fn f[m](shared: f32[_]) -> f32
        out y: f32[m]; out notes: f32[m, 2]
        parallel k in 0..m { y[k] = try f[k](notes[k]) else nan }""")
    assert script(f=["shared[1] + 1"])["y"].tolist() == [1]
    with pytest.raises(gpuvm.CompileError, match="cannot write the shared array"):
        script.bodies("f", ["{ shared[0] = 1; return 1 }"])


def test_evolved_policies_balance_a_pole_simulated_apart(programs):
    script = gpuvm.load(programs / "cartpole.gs", tier="cpu")
    best = script(population=300, generations=8, episodes=8, steps=100)["best"]
    (text,) = script.primitives("P").decode([best], [[0.1, 0.5, 2, 10]], list("xvaw"))
    x, v, a, w = 0.02, 0.0, -0.03, 0.01
    for _ in range(100):
        names = {"x": x, "v": v, "a": a, "w": w, "sin": np.sin, "f32": float}
        push = ((10 if eval(text, names) > 0 else -10) + 0.05 * w * w * np.sin(a)) / 1.1
        turn = (9.8 * np.sin(a) - np.cos(a) * push) / (0.5 * (4 / 3 - 0.1 * np.cos(a) ** 2 / 1.1))
        speed_up = push - 0.05 * turn * np.cos(a) / 1.1
        x, v, a, w = x + 0.02 * v, v + 0.02 * speed_up, a + 0.02 * w, w + 0.02 * turn
        assert abs(x) < 2.4 and abs(a) < 0.21


def test_the_deap_example_reports_its_formulas_score():
    pytest.importorskip("deap")
    example = ROOT / "python/examples/deap_scoring.py"
    sizes = ["--population", "200", "--generations", "12", "--rows", "64"]
    text, score = subprocess.check_output([sys.executable, example, *sizes], text=True).splitlines()
    x = np.random.default_rng(0).uniform(-5, 5, (64, 2))
    y = (1 / (1 + x**-4)).sum(axis=1)
    names = {"a": x[:, 0], "b": x[:, 1], "sin": np.sin, "cos": np.cos, "f32": float}
    found = eval(text, {**names, "div": lambda a, b: np.where(abs(b) > 1e-6, a / b, 1)})
    reported = float(score.split()[-1])
    assert reported > 0
    assert reported == pytest.approx(1 - np.mean((found - y) ** 2) / y.var(), abs=1e-3)
