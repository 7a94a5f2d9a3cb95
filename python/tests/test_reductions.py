"""Reductions in formulas, beside NumPy's: in memory, over streamed tables and over Dask."""

import itertools
import warnings

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from conftest import assert_same

import gpuvm
import gpuvm.dask

REDUCERS = ["sum", "mean", "prod", "min", "max", "any", "all"]
NUMPY = {name: getattr(np, name) for name in [*REDUCERS, "sqrt", "abs", "where", "exp"]}
DTYPES = ["bool", "float32", "float64", *(f"{u}int{8 << k}" for u in ["", "u"] for k in range(4))]


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def in_numpy(formula, operands):
    with warnings.catch_warnings(action="ignore"):
        return np.asarray(eval(formula, NUMPY, dict(operands)))


def assert_as_numpy(formula, operands, **options):
    """NumPy's shape, values and type, but that integers are 64 bits, and signed unless `u64`."""
    got, expected = gpuvm.eval(formula, operands, **options), in_numpy(formula, operands)
    if expected.dtype.kind in "iu":
        is_unsigned = any(np.asarray(it).dtype == np.uint64 for it in operands.values())
        expected = expected.astype(np.uint64 if is_unsigned else np.int64)
    if expected.dtype.kind != "f":
        return assert_same(got, expected)
    has_singles = any(np.asarray(it).dtype == np.float32 for it in operands.values())
    tolerance = 1e-5 if has_singles else 1e-14
    np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=formula, strict=True)


def spread(rng, shape, dtype=np.float32):
    """Floats of many sizes, whose sum shows the order that they were added in."""
    return (rng.normal(size=shape) * 2.0 ** rng.integers(0, 20, shape)).astype(dtype)


@pytest.mark.parametrize("reducer", REDUCERS)
def test_every_type(reducer, tier):
    for dtype in DTYPES:
        x = np.random.default_rng(1).choice([0, 1, 1, 1, 2, 3, -1], (3, 7)).astype(np.int64)
        x = (abs(x) if dtype.startswith("u") else x).astype(dtype)
        for axis in ["", ", axis=0", ", axis=-1"]:
            assert_as_numpy(f"{reducer}(x{axis})", {"x": x}, tier=tier)


def test_every_choice_of_axes(tier):
    rng = np.random.default_rng(2)
    choices = [None, (), 0, 1, -1, (0,), (2, 0), (-2, -1), (0, 1, 2)]
    for shape, axis, keeps in itertools.product([(3, 4, 37), (1, 5, 1)], choices, [False, True]):
        reducer = rng.choice(REDUCERS)
        formula = f"{reducer}(x * y, axis={axis}, keepdims={keeps})"
        assert_as_numpy(formula, {"x": rng.normal(size=shape), "y": np.float32(2)}, tier=tier)


INSIDE_FORMULAS = [
    "sum((x - y)**2)",
    "sqrt(mean((x - y)**2))",
    "x - mean(x)",
    "x / max(abs(x), axis=0)",
    "(x - mean(x, axis=0)) / sqrt(mean((x - mean(x, axis=0))**2, axis=0))",
    "exp(x) / sum(exp(x), axis=-1, keepdims=True)",
    "max(sum(x * w, axis=1)) - min(mean(y, axis=0))",
    "sum(x * w, axis=1) / sum(w)",
    "mean(x > y) * x",
    "y - mean((x - mean(x)) * (y - mean(y)), axis=0) * w",
    "sum(x > 0, axis=0)",
    "where(any(x > 2, axis=1), max(y, axis=1), 0)",
    "all(x < 9) & any(y > 0, axis=0)",
    "mean(x, axis=0)[1] + y",
    "sum(x[:, 0] * y[:, 2]) + k * sum(k)",
    "prod(1 + x / 1000, axis=0)",
]


def inside_operands(rows):
    rng = np.random.default_rng(3)
    x, y = rng.normal(size=(2, rows, 3))
    return {"x": x.astype(np.float32), "y": y.astype(np.float32), "w": rng.random(3), "k": 1.5}


@pytest.mark.parametrize("formula", INSIDE_FORMULAS)
def test_inside_a_larger_formula(formula, tier):
    assert_as_numpy(formula, inside_operands(70), tier=tier)


def test_results_are_of_the_operands_library(library):
    x = np.float32([[1, 2], [3, 4]])
    assert_same(gpuvm.eval("sum(x, axis=0)", {"x": library.put(x)}), [4, 6], np.float32)
    assert_same(gpuvm.eval("max(x) - mean(x)", {"x": library.put(x)}), 1.5, np.float32)


def test_nans_and_infinities(tier):
    x = np.array([[1, np.nan, np.inf, -np.inf], [0, 2, np.inf, np.inf], [3, 0, 1, 0]])
    for reducer in REDUCERS:
        assert_as_numpy(f"{reducer}(x, axis=0)", {"x": x}, tier=tier)


@pytest.mark.parametrize("reducer", REDUCERS)
def test_empty_arrays(reducer):
    for shape, axis in itertools.product([(0, 3), (3, 0), (0, 0)], [None, 0, 1]):
        formula, x = f"{reducer}(x, axis={axis})", np.ones(shape, np.float32)
        chunked = gpuvm.dask.eval(formula, {"x": da.concatenate([da.asarray(x)] * 2)[: shape[0]]})
        try:
            expected = in_numpy(formula, {"x": x})
        except ValueError:
            for compute in [lambda: gpuvm.eval(formula, {"x": x}), chunked.compute]:  # noqa: B023
                with pytest.raises(gpuvm.InputError, match="needs at least one element"):
                    compute()
        else:
            assert_same(gpuvm.eval(formula, {"x": x}), expected)
            assert_same(chunked.compute(), expected)


def test_floats_are_added_pairwise(tier):
    ones = np.ones((2**17 + 5, 2), np.float16)
    assert_same(gpuvm.eval("sum(x, axis=0)", {"x": ones}, tier=tier), [2**17 + 5] * 2, np.float32)
    # One after another, the ones would be lost.
    x = np.float32([2**24, 0] + [1] * 6)
    assert gpuvm.eval("sum(x)", {"x": x}, tier=tier) == 2**24 + 6


def lazily(formula, operands, **options):
    operands = {name: da.from_array(it, 2) for name, it in operands.items()}
    return gpuvm.dask.eval(formula, operands, **options).compute()


@pytest.mark.parametrize("evaluate", [gpuvm.eval, lazily])
def test_integers_never_wrap_unless_masked(evaluate, tier):
    def of(formula, values, dtype=np.int64):
        return int(evaluate(formula, {"x": np.array(values, dtype)}, tier=tier))

    most = 2**63 - 1
    assert of("sum(x)", [255] * 9, np.uint8) == 2295
    assert of("sum(x)", [2**31 - 1] * 3, np.int32) == 3 * (2**31 - 1)
    assert of("sum(x)", [most, most, -most, -most, most]) == most
    assert of("sum(x)", [most, most, 1], np.uint64) == 2**64 - 1
    assert of("sum(x)", [-most, -1]) == -(2**63)
    assert of("prod(x)", range(1, 21)) == 2432902008176640000
    assert of("prod(x)", [most] * 40 + [0]) == 0
    assert of("sum(x) & 0xFF", [most, most, 7]) == 5
    assert of("mean(x)", [2**62] * 4) == 2**62
    for formula, values, dtype in [
        ("sum(x)", [most, 0, 1], np.int64),
        ("sum(x)", [-most, -1, -1], np.int64),
        ("sum(x)", [most, most, 2], np.uint64),
        ("sum(x * x)", [2**31 - 1] * 3, np.int32),
        ("prod(x)", range(1, 22), np.uint8),
        ("prod(x)", [2**32] * 40, np.int64),
    ]:
        with pytest.raises(gpuvm.Trap, match="beyond the range of"):
            of(formula, values, dtype)


def test_names_and_other_meanings():
    x = np.array([1.0, -2.0, 4.0])
    assert_same(gpuvm.eval("max(x, 0) + min(x, 1, 2)", {"x": x}), [2.0, -2.0, 5.0])
    assert_same(gpuvm.eval("max(max(x, 0)) + min(x, min(x))", {"x": x}), [2.0] * 3)
    assert_same(gpuvm.eval("sum / mean", {"sum": x, "mean": 2}), x / 2)
    assert_same(gpuvm.eval("mean - mean(mean)", {"mean": x}), x - 1)
    assert gpuvm.eval("if max(x) > 0 { let m = mean(x); m * 2 } else { 0 }", {"x": x}) == 2
    assert list(gpuvm.eval("any(vec2(x, 0) > 0)", {"x": x})) == [True, False, True]
    own = "fn sum(a: f64) -> f64 { return a + 100 }"
    for evaluate in [gpuvm.eval, lazily]:
        assert_same(evaluate("sum(x) + mean(x)", {"x": x}, definitions=own), x + 101)
        assert evaluate("sum(x) + sum(`sum #1`)", {"x": x, "sum #1": 2 * x}) == 9

        matrix = {"X": np.array([[1.0, 2.0], [3.0, 8.0], [2.0, 2.0]])}
        assert evaluate("mean(X0) + max(X1)", matrix, dialect="gplearn") == 10
        assert list(evaluate("b - mean(a)", matrix, inputs=["a", "b"])) == [0, 6, 0]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("sum(x, axis=2)", "there is no axis 2: `x` has 2 axes"),
        ("sum(x[0], axis=-2)", "there is no axis -2: `x\\[0\\]` has 1 axis"),
        ("sum(x, axis=(1, -1))", "axis 1 is given twice"),
        ("sum(x, axis=0, axis=1)", "`axis` is given twice"),
        ("sum(x, axis=k)", "an axis must be a whole number"),
        ("sum(x, 0)", "give an axis by name"),
        ("max(x, x, axis=0)", "`max` takes one array"),
        ("x.mean()", "it is a function: `mean\\(x\\)`"),
        ("maximum(x)", "to reduce an array, write"),
        ("sum()", "takes an array"),
        ("mean(x, dtype=1)", "convert the elements"),
        ("max(x, keepdims=1)", "must be `True` or `False`"),
        ("sum + 1", "to reduce an array, call it"),
        ("sum(vec2(f32(x)))", "takes numbers, not `vec2`"),
        ("if k > 0 { let d = x * 2; sum(d) } else { 0 }", "declared outside this reduction"),
        ("x - sum(x, axis=1)", "do not broadcast"),
        ("sum(x * x[:, 0])", "do not broadcast"),
    ],
)
def test_mistakes_are_explained(formula, message):
    for evaluate in [gpuvm.eval, gpuvm.dask.eval]:
        with pytest.raises((gpuvm.CompileError, gpuvm.InputError), match=message):
            evaluate(formula, {"x": np.ones((2, 3)), "k": 1})


def test_labels_are_followed_through_reductions():
    frame = pd.DataFrame({"a": [1.0, 3.0], "b": [10.0, 30.0]}, index=[7, 5])
    swapped, other = frame[["b", "a"]], pd.Series([1.0, 2.0, 3.0], [9, 8, 7])
    lazy = {"f": dd.from_pandas(frame, 2, sort=False), "g": dd.from_pandas(swapped, 2, sort=False)}
    assert gpuvm.eval("sum(a) + sum(s)", {"a": frame.a, "s": other}) == 10
    assert_same(gpuvm.eval("f - mean(f, axis=0)", {"f": frame}), frame - frame.mean())
    for formula in ["f - mean(g, axis=0)", "sum(f * g)", "f - mean(f, axis=1)"]:
        for evaluate, operands in [
            (gpuvm.eval, {"f": frame, "g": swapped}),
            (gpuvm.dask.eval, lazy),
        ]:
            with pytest.raises(
                gpuvm.InputError, match="different labels|another operand's columns"
            ):
                dask.compute(evaluate(formula, operands))


def test_xarray_dimensions_are_followed_through_reductions():
    xr = pytest.importorskip("xarray")
    x = xr.DataArray(np.arange(9.0).reshape(3, 3), dims=["time", "place"])
    for evaluate, given in [(gpuvm.eval, x), (gpuvm.dask.eval, x.chunk(2))]:
        assert_same(np.asarray(evaluate("x - mean(x, axis=0)", {"x": given})), x - x.mean("time"))
        with pytest.raises(gpuvm.InputError, match="would be paired with"):
            evaluate("x - mean(x, axis=1)", {"x": given})


def random_chunks(rng, shape):
    """Some of them are empty."""
    cuts = (np.sort(rng.integers(0, size + 1, rng.integers(0, 7))) for size in shape)
    return tuple(
        tuple(np.diff([0, *it, size]).tolist()) for it, size in zip(cuts, shape, strict=True)
    )


def test_dask_gives_the_same_bits_however_it_is_chunked():
    rng = np.random.default_rng(5)
    for shape, axes in [((1000,), [None]), ((37, 21), [None, 0, 1]), ((5, 9, 6), [(0, 2), 1])]:
        for axis, reducer in itertools.product(axes, ["sum", "mean", "prod", "max"]):
            x = spread(rng, shape) if reducer != "prod" else 1 + rng.normal(size=shape) / 9
            formula = f"{reducer}(x, axis={axis}, keepdims={rng.random() < 0.5})"
            lazy = gpuvm.dask.eval(formula, {"x": da.from_array(x, random_chunks(rng, shape))})
            expected = gpuvm.eval(formula, {"x": x})
            assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
            assert_same(lazy.compute(), expected)


def test_dask_needs_no_sizes_in_advance():
    x = spread(np.random.default_rng(6), 999)
    lazy = da.from_array(x, 50)
    for formula in ["sum(x)", "x - mean(x)"]:
        got = gpuvm.dask.eval(formula, {"x": lazy[lazy > 0]}).compute()
        assert_same(got, gpuvm.eval(formula, {"x": x[x > 0]}))


@pytest.mark.parametrize("formula", INSIDE_FORMULAS)
def test_dask_arrays_inside_a_larger_formula(formula):
    operands = inside_operands(70)
    lazy = {"x": da.from_array(operands["x"], (23, 2)), "y": da.from_array(operands["y"], 50)}
    assert_same(gpuvm.dask.eval(formula, operands | lazy).compute(), gpuvm.eval(formula, operands))


def test_dask_frames():
    rng = np.random.default_rng(7)
    frame = pd.DataFrame(spread(rng, (301, 2)), 2 * np.arange(301), ["a", "b"])
    # The filter leaves one partition empty, and the lengths of all unknown.
    frame.iloc[80:140, 0] = -1
    lazy = dd.from_pandas(frame, npartitions=7)
    frame, lazy = frame[frame.a > 0], lazy[lazy.a > 0]
    for formula in [
        "sum(a * b)",
        "min(a) + sum(a > b)",
        "(a - mean(a)) / max(b - mean(b))",
        "mean(f, axis=0)",
        "sum(f)",
        "f - mean(f, axis=0)",
        "f / sum(f, axis=1, keepdims=True) - max(f, axis=0, keepdims=True)",
        "max(f, axis=1) - a * mean(f, axis=0)[1]",
    ]:
        got = gpuvm.dask.eval(formula, {"f": lazy, "a": lazy.a, "b": lazy.b}).compute()
        assert_same(np.asarray(got), gpuvm.eval(formula, {"f": frame, "a": frame.a, "b": frame.b}))
        assert (len(np.shape(got)) and len(got) == len(frame)) == hasattr(got, "index")
        assert not hasattr(got, "index") or got.index.equals(frame.index)


def test_dask_refuses_to_reduce_missing_integers():
    n = dd.from_pandas(pd.Series([2**60 + 1, None, 2, 3], dtype="Int64"), 2)
    assert gpuvm.dask.eval("sum(n)", {"n": n.dropna()}).compute() == 2**60 + 6
    with pytest.raises(gpuvm.InputError, match="missing integer"):
        gpuvm.dask.eval("sum(n)", {"n": n}).compute()
