"""`gpuvm.eval`."""

import random
from collections import ChainMap
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from conftest import assert_same

import gpuvm

pytestmark = pytest.mark.filterwarnings("ignore::gpuvm.CompileWarning")
X, Y = np.float32([3, 5, -8]), np.float32([4, 12, 15])


def test_with_each_library(library):
    for _ in range(2):
        r = gpuvm.eval(
            "sqrt(x**2 + y**2) * k", {"x": library.put(X), "y": library.put(Y), "k": 2.0}
        )
        assert isinstance(r, library.result)
        assert_same(r, [10, 26, 34], np.float32)
    column = library.put(np.int32([[1], [2]]))
    assert_same(
        gpuvm.eval("a * 2**40 + b", {"a": column, "b": [0, 1]}),
        [[2**40, 2**40 + 1], [2**41, 2**41 + 1]],
    )


@pytest.mark.parametrize(
    ("formula", "operands", "expected"),
    [
        ("x / 3", {"x": X}, X / np.float32(3)),
        ("x / 3", {"x": X.astype(np.float16)}, X / np.float32(3)),
        ("x / y", {"x": X, "y": Y.astype(float)}, X / Y.astype(float)),
        ("x * k", {"x": X, "k": np.float64(0.1)}, X * np.float32(0.1)),
        ("x * k", {"x": X, "k": 3}, X * 3),
        ("n // 2 + n % 2", {"n": np.int8([-7, 7])}, [-3, 4]),
        ("n / 2", {"n": [1, 2]}, [0.5, 1.0]),
        ("x > 0 and on", {"x": X, "on": True}, X > 0),
        ("t[i]", {"t": Y, "i": [2, 0]}, np.float64([15, 4])),
        ("x0 - x1", {"x": np.stack([X, Y])}, X - Y),
        ("vec2(x, 1)", {"x": X}, np.stack([X, np.ones_like(X)], 1)),
        ("`Unit price (€)` * pi", {"Unit price (€)": [1.0], 7: None}, [np.pi]),
        ("k", {"k": 2**63}, np.uint64(2**63)),
        ("2^3^2", None, 512),
        ("x + 1", {"x": X[:0]}, X[:0]),
    ],
)
def test_types_and_shapes(tier, formula, operands, expected):
    assert_same(gpuvm.eval(formula, operands, tier=tier), expected)


def formula(rng, nodes):
    if nodes <= 1:
        return rng.choice(["a", "b", "k", "2", "7", "0.1", "1e-3", "pi"])
    if rng.random() < 0.2:
        return rng.choice(["sin({})", "abs({})", "-({})", "({})^2"]).format(formula(rng, nodes - 1))
    left = rng.randrange(1, nodes)
    form = rng.choice(["({} + {})", "({} - {})", "{} * {}", "{} / {}", "max({}, {})", "({})**({})"])
    return form.format(formula(rng, left), formula(rng, nodes - 1 - left))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_formula_s_first_run_has_the_bits_of_its_later_ones(dtype):
    rng, (a, b) = random.Random(str(dtype)), np.random.default_rng(2).normal(size=(2, 3, 5))
    operands = {"a": a.astype(dtype), "b": b.astype(np.float32), "k": 0.3}

    def outcome(text):
        try:
            return gpuvm.eval(text, operands)
        except gpuvm.Error as error:
            return str(error)

    for _ in range(300):
        text = formula(rng, rng.randrange(1, 14))
        first = outcome(text)
        # Integers take the long way, and a formula that has done so once always does.
        with suppress(gpuvm.Error):
            gpuvm.eval(text, dict.fromkeys(operands, 1))
        assert_same(first, outcome(text))


def test_a_repeated_formula_reads_what_each_call_offers():
    for _ in range(2):
        assert_same(gpuvm.eval("pi * v1", {"v1": 2.0}), 2 * np.pi)
        assert_same(gpuvm.eval("pi * v1", {"v": [5.0, 7.0], "pi": 3.0}), 21.0)
        assert_same(gpuvm.eval("pi * v1", {"v1": 2, "v": None, "pi": 3}), 6)
        with pytest.raises(gpuvm.InputError, match="`v1`"):
            gpuvm.eval("pi * v1", {"pi": 3})


def test_tables():
    frame = pd.DataFrame({"x": X, "y": Y, "note": list("abc"), 5: 0})
    records = frame[["x", "y"]].to_records()
    for table in [frame, records, ChainMap({"x": X}, {"y": Y})]:
        assert_same(gpuvm.eval("x - y", table), X - Y)
    assert_same(gpuvm.eval("x - y", frame[::-2]), (X - Y)[::-2])
    gaps = pd.DataFrame(
        {"n": pd.array([1, None], "Int64"), "on": pd.array([None, True], "boolean")}
    )
    assert_same(gpuvm.eval("n * 2", gaps), [2, np.nan])
    assert_same(gpuvm.eval("on", gaps), [np.nan, 1])
    with pytest.raises(gpuvm.InputError, match="`note`"):
        gpuvm.eval("note", frame)
    with pytest.raises(gpuvm.InputError, match="several columns called `x`"):
        gpuvm.eval("x", frame[["x", "x"]])


def test_mistakes():
    with pytest.raises(gpuvm.CompileError, match=r"x \+\* 2"):
        gpuvm.eval("x +* 2", {"x": X})
    for kind in [gpuvm.InputError, gpuvm.CompileError]:
        with pytest.raises(kind, match="(?s)`heigth`.*`height`"):
            gpuvm.eval("heigth * 2", {"height": X})
    with pytest.raises(gpuvm.InputError, match="`x` of shape .* `y` of shape"):
        gpuvm.eval("x * y", {"x": X, "y": Y[:2]})
    with pytest.raises(gpuvm.InputError, match="mapping"):
        gpuvm.eval("x", X)
    with pytest.raises(gpuvm.Trap) as caught:
        gpuvm.eval("1 // n", {"n": [[1, 1], [0, 0]]})
    assert (caught.value.line, caught.value.item) == (1, (1, 0))
