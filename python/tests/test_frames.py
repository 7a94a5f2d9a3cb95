"""Lists, series and frames: their labels, and what counts as a number in them."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from conftest import DlPack, assert_same, copier

import gpuvm

BIG = 2**53 + 1
COST, UNITS = pd.Series([10.0, 60.0], ["a", "b"]), pd.Series([3.0, 2.0], ["b", "a"])
DIVIDE = """in cost: f64[n]; in units: f64[n]; out y: f64[n]
parallel i in 0..n { y[i] = cost[i] / units[i] }"""
ADD = """in a: f64[{0}]; in b: f64[{0}]; out y: f64[{0}]
parallel i in 0..2, j in 0..2 {{ y[i, j] = a[i, j] + b[i, j] }}"""
FRAME = pd.DataFrame({"x": [1.0, 2.0], "y": [3.0, 4.0]})


def in_batch(**arguments):
    [result] = gpuvm.run_batch([(gpuvm.compile(DIVIDE), arguments)])
    if isinstance(result, Exception):
        raise result
    return result["y"]


def as_struct(**fields):
    source = """struct Row { cost: f64, units: f64 }; in rows: Row[n]; out y: f64[n]
    parallel i in 0..n { y[i] = rows[i].cost / rows[i].units }"""
    return gpuvm.compile(source)(rows=fields)["y"]


@pytest.mark.parametrize(
    "divide",
    [
        lambda **it: gpuvm.eval("cost / units", it),
        lambda **it: gpuvm.compile(DIVIDE)(**it)["y"],
        lambda cost, units: gpuvm.compile(DIVIDE)(cost.to_frame("cost"), units=units)["y"],
        in_batch,
        as_struct,
    ],
)
def test_series_must_have_the_same_labels(divide):
    with pytest.raises(gpuvm.InputError, match="different labels .'.' and '.' at position 0"):
        divide(cost=COST, units=UNITS)
    with pytest.raises(gpuvm.InputError, match="different labels .[12] and [12] at position 1"):
        divide(cost=COST.set_axis([0, 1]), units=UNITS.set_axis([0, 2]))
    assert_same(divide(cost=COST, units=UNITS.reindex(COST.index)), [5.0, 20.0])
    assert_same(divide(cost=COST, units=UNITS.to_numpy()), [10 / 3, 30])
    for first, second in [([0, 1], pd.Index([0, 1], "Int64")), ([np.nan, 1], [np.nan, 1])]:
        assert_same(divide(cost=COST.set_axis(first), units=COST.set_axis(second)), [1.0, 1.0])


def test_the_items_of_a_list_are_checked_too():
    assert_same(gpuvm.eval("x[0] - x[1]", {"x": [COST, COST]}), [0.0, 0.0])
    with pytest.raises(gpuvm.InputError, match="different labels"):
        gpuvm.eval("x[0] - x[1]", {"x": [COST, UNITS]})
    with pytest.raises(gpuvm.InputError, match="masked"):
        gpuvm.eval("x", {"x": [np.ma.array([1.0, 2.0], mask=[0, 1])]})


def test_only_axes_that_run_together_are_compared():
    source = "in cost: f64[n]; in units: f64[m]; out y: f64; y = cost[0] + units[0]"
    assert gpuvm.compile(source)(cost=COST, units=UNITS)["y"] == 13
    assert_same(gpuvm.eval("x - mean", {"x": FRAME, "mean": FRAME.mean()}), FRAME - FRAME.mean())
    assert_same(gpuvm.eval("x[:, 0] * y", {"x": FRAME, "y": FRAME.y}), FRAME.x * FRAME.y)
    assert_same(gpuvm.eval("x - x[0]", FRAME), [0.0, 1.0])
    for formula, other in [("x - s", FRAME.mean()[::-1]), ("x[:, 0] * s", FRAME.y[::-1])]:
        with pytest.raises(gpuvm.InputError, match="different labels"):
            gpuvm.eval(formula, {"x": FRAME, "s": other})
    with pytest.raises(gpuvm.InputError, match="indexes `t` by position"):
        gpuvm.eval("t[i]", {"t": FRAME.x[::-1], "i": [0]})


@pytest.mark.parametrize("sizes", ["n, m", "n, 2", "n, n", "2, 2"])
def test_frames_must_have_their_columns_in_one_order(sizes):
    script = gpuvm.compile(ADD.format(sizes))
    for other in [FRAME[["y", "x"]], FRAME[::-1]]:
        for call in [script, lambda **it: gpuvm.eval("a + b", it)]:
            with pytest.raises(gpuvm.InputError, match="`a` and `b` have different labels"):
                call(a=FRAME, b=other)
    assert_same(script(a=FRAME, b=FRAME.add_prefix("v"))["y"], 2 * FRAME)


def test_xarray_dimensions_and_coordinates():
    xr = pytest.importorskip("xarray")
    a = xr.DataArray(FRAME.to_numpy(), {"t": [5, 6]}, ["t", "x"])
    for call in [gpuvm.compile(ADD.format("n, m")), lambda **it: {"y": gpuvm.eval("a + b", it)}]:
        assert_same(call(a=a, b=a.drop_vars("t"))["y"], 2 * FRAME)
        for other in [a.T, a[::-1], a.drop_vars("t").T]:
            with pytest.raises(gpuvm.InputError, match="`a`.*`b`"):
                call(a=a, b=other)
    data = xr.Dataset({"a": a, "row": a[0].drop_vars("t"), "column": a[:, 0]})
    assert_same(gpuvm.eval("a + row", data), data.a + data.row)
    with pytest.raises(gpuvm.InputError, match="dimension 'x' of `a` would be paired with 't'"):
        gpuvm.eval("a + column", data)


DAYS = pd.to_datetime(["2020-01-01", "2020-01-02"])


@pytest.mark.parametrize(
    "values",
    [
        pd.Series(["01", "2e3"]),
        pd.Series(["01", None], dtype=object),
        pd.Series([1, "2"]),
        pd.Series([b"1", b"2"]),
        pd.Series(["1", "2"], dtype="category"),
        pd.Series(["1", "2"], dtype="string").array,
        pd.Index(["1", "2"]),
        pd.Series(DAYS),
        pd.Series(DAYS.tz_localize("UTC")),
        pd.Series(DAYS - DAYS[0]),
        pd.Series(DAYS.to_period("D")),
        pd.Series([np.timedelta64(1, "ns"), 1], dtype=object),
        pd.Series([1, pd.NaT], dtype=object),
        pd.Series([1j, 2], dtype=object),
        pd.cut(pd.Series([1, 2]), 2),
        np.array(["1", 2], object),
        ["1", "2"],
        [1, "2"],
        [1, None],
        [b"1", b"2"],
        [datetime.timedelta(1)] * 2,
        [np.timedelta64(1, "s"), 1],
        b"12",
        "12",
    ],
    ids=lambda it: type(it).__name__,
)
def test_only_numbers_are_numbers(values):
    calls = [
        lambda: gpuvm.eval("x + 0", {"x": values}),
        lambda: copier("f64")(x=values),
        lambda: copier("i64")(x=values),
        lambda: gpuvm.compile("param x: vec2")(x=values),
    ]
    if isinstance(values, pd.Series):
        frame = pd.DataFrame({"n": [1, 2], "x": values})
        calls += [lambda: copier("f64", "n, m")(x=frame), lambda: gpuvm.eval("x", frame)]
    for call in calls:
        with pytest.raises(gpuvm.InputError, match="`x` cannot be used"):
            call()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.Series([1, 2.5, None], dtype=object), [1, 2.5, np.nan]),
        (pd.Series([Decimal("1.5"), Decimal(2)]), [1.5, 2]),
        (pd.Series([1.5, None], dtype="Float32"), np.float32([1.5, np.nan])),
        (pd.Series([7, 9], dtype="category"), [7, 9]),
        (pd.Series([True, False], dtype=object), [True, False]),
        (pd.Series([BIG, 1], dtype=object), [BIG, 1]),
        (pd.Series([BIG, 1], dtype="Int64"), [BIG, 1]),
        (pd.Series([], dtype=object), []),
        (pd.DataFrame({"a": [1], "b": [0.5], "c": [True]}), [[1, 0.5, 1]]),
        (pd.DataFrame({"a": [1], "b": [1e300]}), [[1, 1e300]]),
        (pd.DataFrame({"a": np.uint64([BIG]), "b": [-1]}), [[BIG, -1]]),
        ([np.uint64(BIG), -1], [BIG, -1]),
        ([2**64 - 1, 1], np.uint64([2**64 - 1, 1])),
        ([1e300, 1, np.inf], [1e300, 1, np.inf]),
    ],
)
def test_numbers_in_any_container_keep_their_values(values, expected):
    assert_same(gpuvm.eval("x", {"x": values}), expected)


def tables_with_a_large_integer():
    yield pd.DataFrame({"a": [BIG], "b": [2]}, dtype="Int64")
    yield pd.DataFrame({"a": [BIG], "b": [2.0]})
    yield pd.DataFrame({"a": np.uint64([BIG]), "b": [2]})
    yield pd.DataFrame({"a": pd.array([BIG], "UInt64"), "b": pd.Categorical([2])})
    yield pd.DataFrame({"a": [Decimal(BIG)], "b": [2]})
    yield [[BIG, 2.0]]
    yield [(np.uint64(BIG), np.int64(2))]


@pytest.mark.parametrize("table", list(tables_with_a_large_integer()))
def test_no_integer_passes_through_a_float(table):
    assert_same(copier("i64", "n, m")(x=table)["y"], [[BIG, 2]])
    assert_same(copier("u64", "n, m")(x=table)["y"], [[BIG, 2]], np.uint64)
    assert_same(copier("f64", "n, m")(x=table)["y"], [[float(BIG), 2]])


@pytest.mark.parametrize("name", ["pyarrow", "polars"])
def test_arrow_columns(name):
    library = pytest.importorskip(name)
    column, table = getattr(library, "array", None), getattr(library, "table", None)
    column, table = column or library.Series, table or library.DataFrame
    assert_same(copier("i64", "n, m")(x=table({"a": [BIG], "b": [2.0]}))["y"], [[BIG, 2]])
    assert_same(gpuvm.eval("x", {"x": column([1, None])}), [1, np.nan])
    for bad in [column([BIG, None]), column(["1"]), table({"a": [1], "b": [DAYS[0].date()]})]:
        with pytest.raises(gpuvm.InputError, match="`x` cannot be used"):
            gpuvm.eval("x", {"x": bad})
    if name == "pyarrow":
        frame = pd.DataFrame({"a": [BIG], "b": [2]}, dtype="int64[pyarrow]")
        assert_same(copier("i64", "n, m")(x=frame)["y"], [[BIG, 2]])


@pytest.mark.parametrize(
    "values",
    [
        pd.Series([BIG, None], dtype="Int64"),
        pd.Series(pd.Categorical.from_codes([0, -1], [BIG])),
        [BIG, 0.5],
        [2**64 - 1, -1],
    ],
)
def test_an_integer_that_would_be_rounded_is_refused(values):
    for call in [lambda: gpuvm.eval("x", {"x": values}), lambda: copier("i64")(x=values)]:
        with pytest.raises(gpuvm.InputError, match="`x` cannot be used"):
            call()


TYPES = {"bool": "?", "f32": "f4", "f64": "f8"} | {
    f"{kind}{8 * size}": f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)
}


@pytest.mark.parametrize("declared", TYPES)
@pytest.mark.parametrize("step", [1, 2])
def test_an_update_leaves_other_elements_as_they_were(writable_library, declared, step):
    one = "true" if declared == "bool" else "1"
    script, accepted = gpuvm.compile(f"inout x: {declared}[n]; x[0] = {one}"), 0
    for dtype in map(np.dtype, [*TYPES.values(), "f2"]):
        awkward = [0.1, 1e-300, 1e300, np.nan] if dtype.kind == "f" else [2**24 + 1, BIG, -1]
        for values in ([0, 1, -0.0], [0, *awkward]):
            with np.errstate(all="ignore"):
                before = np.repeat(values, step).astype(dtype)
            x, after = writable_library.put(before), before.copy()
            try:
                script(x=x[::step])
                after[0], accepted = 1, accepted + 1
            except gpuvm.InputError:
                pass
            assert_same(x, after)
    assert accepted >= (4 if declared[0] == "f" else 1)


@pytest.mark.parametrize("wrap", [np.asarray, DlPack])
def test_an_updated_element_takes_the_declared_type_s_value(wrap):
    x = np.array([0.1, 0.1, 0.0])
    gpuvm.compile("inout x: f32[n]; x[0] *= 3; x[2] = -x[2]")(x=wrap(x))
    assert_same(x, [float(np.float32(0.1) * 3), 0.1, -0.0])
