"""`gpuvm.dask`, on a cluster of real processes that talk over loopback."""

import os
import signal
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from conftest import assert_same
from distributed import Client, LocalCluster

import gpuvm
import gpuvm.dask

RNG = np.random.default_rng(4)
DATA = dict(zip(["a", "b", "target"], RNG.normal(size=(3, 3001)).astype(np.float32), strict=True))
FORMULAS = [f"sin(a * {k / 7}) + b / {k + 1}" for k in range(101)]
WEIGHTED = """extern fn f[m](x: i32) -> i32; in weight: i32[m]; out y: i32[2, m]
parallel k in 0..m { y[1, k] = weight[k] * f[k](12) }"""


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_arrays_broadcast_across_unlike_chunks(client):
    x, y, t = RNG.normal(size=(50, 9)), RNG.normal(size=(50, 1)), np.arange(9.0)
    operands = {"x": x, "y": y, "row": t, "t": t, "k": 3, "unused": "text"}
    lazy = operands | {"x": da.from_array(x, (7, 4)), "y": da.from_array(y, 20)}
    for formula in ["x * y + row * t[k]", "x > y", "vec3(f32(x), f32(y), k)", "k + t[2]"]:
        result, expected = gpuvm.dask.eval(formula, lazy), gpuvm.eval(formula, operands)
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        assert_same(result.compute(), expected)


def test_reductions_pass_between_workers(client):
    formula, frame = "(a - mean(a)) / sum(b * b)", pd.DataFrame(DATA)
    arrays = {name: da.from_array(it, 700) for name, it in DATA.items()}
    for lazy in [arrays, dd.from_pandas(frame, npartitions=3)]:
        result = gpuvm.dask.eval(formula, lazy).compute()
        assert_same(np.asarray(result), gpuvm.eval(formula, frame))


def test_a_frame_keeps_its_index(client):
    frame = pd.DataFrame(DATA | {"note": "text"}, index=2 * np.arange(3001))
    lazy = dd.from_pandas(frame, npartitions=5)
    expected = (frame.a * frame.b).rename("result")
    pd.testing.assert_series_equal(gpuvm.dask.eval("a * b", lazy).compute(), expected)
    doubled = gpuvm.dask.eval("a * k", {"a": lazy.a[lazy.a > 0], "k": 2})
    assert_same(doubled.compute().to_numpy(), 2 * frame.a[frame.a > 0])


def test_mistakes_show_before_anything_is_computed():
    x = da.ones(10, chunks=3)
    for formula, error in [("x +", gpuvm.CompileError), ("z", gpuvm.InputError)]:
        with pytest.raises(error):
            gpuvm.dask.eval(formula, {"x": x})
    with pytest.raises(gpuvm.InputError, match="`s` cannot be used"):
        gpuvm.dask.eval("s * 2", dd.from_pandas(pd.DataFrame({"s": ["1", "2"]}), npartitions=1))
    for formula in ["x - x[0]", "x + y"]:
        with pytest.raises(gpuvm.InputError, match="`x`"):
            gpuvm.dask.eval(formula, {"x": x, "y": da.ones(4)})


def test_sharding_changes_no_bit_and_a_worker_loads_a_script_once(client, programs, tier):
    def last_tier():
        return fitness.last_tier

    fitness = gpuvm.load(programs / "fitness.gs", tier=tier)
    expected = gpuvm.load(programs / "fitness.gs", tier="cpu")(model=FORMULAS, **DATA)["loss"]
    for shards in [None, 1, 3, 16]:
        results = gpuvm.dask.shard(fitness, "model", DATA | {"model": FORMULAS}, shards=shards)
        assert_same(results["loss"], expected)
    # Each worker unpickles the script again here, and gets the one that has run.
    assert set(client.run(last_tier).values()) == {tier}


def test_inputs_are_cut_and_results_joined_along_the_table_s_axis(client):
    arguments = {"f": [f"x + {k}" for k in range(5)], "weight": np.arange(5)}
    y = gpuvm.dask.shard(gpuvm.compile(WEIGHTED), "f", arguments)["y"]
    assert_same(y, [[0] * 5, [k * (12 + k) for k in range(5)]], np.int32)


def test_data_may_be_on_the_cluster_already(client, programs):
    fitness = gpuvm.load(programs / "fitness.gs")
    there = {"a": client.scatter(DATA["a"]), "b": da.from_array(DATA["b"], 1000)}
    for models in [fitness.bodies("model", FORMULAS), []]:
        results = gpuvm.dask.shard(fitness, "model", DATA | there | {"model": models})
        assert_same(results["loss"], fitness(model=models, **DATA)["loss"])


def test_errors_count_bodies_from_the_whole_table_s_first(client):
    def run(last):
        arguments = {"f": ["x", "x", "x", last], "weight": [1, 1, 1, 1]}
        gpuvm.dask.shard(gpuvm.compile(WEIGHTED), "f", arguments)

    with pytest.raises(gpuvm.CompileError, match=r"f\[3\]"):
        run("x +")
    with pytest.raises(gpuvm.Trap) as caught:
        run("1 // (x - 12)")
    assert (caught.value.script, caught.value.item) == ("f[3]", (3,))


@pytest.mark.parametrize("declaration", ["out t: i32", "out t: i32[m, m]", "in t: i32[m + 1]"])
def test_what_cannot_be_shared_out_is_refused(declaration):
    script = gpuvm.compile(f"extern fn f[m]() -> i32; {declaration}")
    with pytest.raises(gpuvm.InputError, match="`t` cannot be shared out"):
        gpuvm.dask.shard(script, "f", {"f": ["1"]})


ROWS = """in code: i16[m, len]; in w: f32[2, m]; in x: f32[n]; in ids: i32[m]; out y: f32[m]
fn total(row: i16[_]) -> i32 { var sum = 0; for j in 0..len { sum += row[j] }; return sum }
"""
COLUMNS = {
    "code": RNG.integers(1, 9, (11, 20)),
    "w": RNG.normal(size=(2, 11)),
    "x": DATA["a"],
    "ids": np.arange(11),
}


@pytest.mark.parametrize(
    "code",
    [
        "parallel k in 0..m, i in 0..n { y[k] += x[i] * w[1, k] + total(code[k]) }",
        "parallel k in 0..m { var random = rng(1, ids[k]); y[k] = random.uniform() }",
        "parallel k in 0..m { var h: i32[9]; for j in 0..len { h[code[k, j]] += 1 }; y[k] = h[3] }",
        "assert(m > 0); for k in 0..m { var s = 0.0; for j in 0..2 { s += w[j, k] }; y[k] = s }",
        """var mean = 0.0; parallel i in 0..n { mean += x[i] / n }; var next: f32[m]
        for step in 0..3 { parallel k in 0..m { next[k] = y[k] * w[0, k] + mean }; swap(y, next) }""",
    ],
)
def test_cutting_along_a_size_changes_no_bit(client, code):
    script = gpuvm.compile(ROWS + code)
    assert_same(gpuvm.dask.shard(script, "m", COLUMNS, shards=3)["y"], script(**COLUMNS)["y"])


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("parallel k in 0..m { y[k] = k }", "position along `m` as a number"),
        ("parallel k in 0..m { var r = rng(1, k); y[k] = r.uniform() }", "`ids: i32"),
        ("parallel k in 0..m { y[k] = x[k] }", "position along `m` as a number"),
        ("parallel k in 0..m { if k % 2 == 0 { y[k] = 1 } }", "position along `m` as a number"),
        ("parallel k in 0..m { y[k] = w[0, k] / m }", "`m` as a number"),
        ("parallel k in 1..m { y[k] = 1 }", "`m` as a number"),
        ("assert(m < 5)", "`m` as a number"),
        ("parallel k in 0..m { y[k] = w[0, ids[k]] }", "another shard's part of `w`"),
        ("parallel k in 0..m { y[k] = total(code[0]) }", "another shard's part of `code`"),
        ("y[0] = 1", "another shard's part of `y`"),
        ("parallel k in 0..m, j in 0..m { y[k] += w[0, j] }", "inside another such loop"),
        ("var s = 0.0; for k in 0..m { s += w[0, k]; y[k] = s }", "carries a value"),
        ("for k in 0..m { if w[0, k] > 0 { break }; y[k] = 1 }", "before its end"),
        ("var s = 0.0; parallel k in 0..m { s += w[0, k] }; print(s)", "which has no axis `m`"),
        (
            """parallel i in 0..1 { var h: f32[9]
            for k in 0..m { h[code[k, 0]] += 1; y[k] = h[code[k, 1]] } }""",
            "writes `h",
        ),
        ("var t: f32[m + 1]; t[0] = 1; print(t[0])", "`m` as a number"),
        ("var t: f32[m, m]; t[0, 0] = 1; print(t[0, 0])", "sizes `t`"),
    ],
)
def test_a_script_whose_rows_are_not_independent_is_refused(code, why):
    script = gpuvm.compile(ROWS + code.replace("print(", 'print("{}", '), name="rows")
    with pytest.raises(gpuvm.InputError, match=f"cut along `m`: rows:[234] .*{why}"):
        gpuvm.dask.shard(script, "m", COLUMNS)


def test_a_population_of_trees_is_cut_by_tree(client):
    script = gpuvm.compile(
        """in x: f32[n, d]; in code: i16[m, len]; in constants: f32[m, c]; out y: f32[m]
        primitives P = [+, *, sin]
        parallel k in 0..m, i in 0..n { y[k] += interpret(P, code[k], x[i], constants[k]) }"""
    )
    texts = [f"sin(a * {k}.5) + b" for k in range(7)]
    code, constants = script.primitives("P").encode(texts, ["a", "b"])
    arguments = {"x": RNG.normal(size=(50, 2)), "code": code, "constants": constants}
    assert_same(gpuvm.dask.shard(script, "m", arguments, shards=3)["y"], script(**arguments)["y"])


def test_bodies_keep_to_their_own_rows(client):
    def run(call, body):
        script = gpuvm.compile(
            f"""in w: f32[m, c]; out y: f32[m]; fn first() -> f32 {{ return w[0, 0] }}
            extern fn f[m](row: f32[_], k: i32) -> f32; parallel k in 0..m {{ y[k] = {call} }}"""
        )
        arguments = {"f": [body] * 5, "w": COLUMNS["code"][:5]}
        assert_same(gpuvm.dask.shard(script, "m", arguments)["y"], script(**arguments)["y"])

    run("f[k](w[k], k)", "row[3]")
    run("f[k](w[k], k)", "2")
    for call, body in [
        ("f[k](w[k], k)", "k"),
        ("f[k](w[k], k)", "row[3] + k"),
        ("f[k](w[k], 0)", "first()"),
        ("f[k](w[0], 0)", "row[3]"),
    ]:
        with pytest.raises(gpuvm.InputError, match="a body of `f`"):
            run(call, body)


def test_a_trap_names_the_row_as_the_whole_does(client):
    script = gpuvm.compile(ROWS + 'parallel k in 0..m { assert(ids[k] != 9, "row {}", k) }')
    with pytest.raises(gpuvm.Trap, match="row 9") as caught:
        gpuvm.dask.shard(script, "m", COLUMNS, shards=3)
    assert caught.value.item == (9,) and not hasattr(caught.value, "__notes__")

    source = "in a: i32[m]; out y: i32[m, 1000]; parallel k in 0..m { y[k, 0] = 1 // a[k] }"
    with pytest.raises(gpuvm.Trap) as caught:
        gpuvm.dask.shard(gpuvm.compile(source, memory=10_000), "m", {"a": [1, 1, 1, 0]}, shards=2)
    assert caught.value.item == (1,) and "count from 2" in caught.value.__notes__[0]


def test_an_inout_array_is_updated_in_place(client):
    script = gpuvm.compile(
        """struct P { x: f32, v: f32 }; inout p: P[m]; inout age: i32[2, m]
        parallel k in 0..m { p[k].x += p[k].v; age[1, k] += 1 }"""
    )
    p, age = np.array([(k, 2) for k in range(5)], [("x", "f4"), ("v", "f4")]), np.ones((2, 5), "i4")
    results = gpuvm.dask.shard(script, "m", {"p": p, "age": age})
    assert results["p"] is p and results["age"] is age
    assert_same(p["x"], [2, 3, 4, 5, 6], np.float32)
    assert_same(age, [[1] * 5, [2] * 5], np.int32)
    with pytest.raises(gpuvm.InputError, match="writable NumPy array of int32"):
        gpuvm.dask.shard(script, "m", {"p": p, "age": age.tolist()})


def test_a_wrong_axis_or_length_is_named():
    script = gpuvm.compile(ROWS)
    for axis, arguments, why in [
        ("k", COLUMNS, "sizes are `m`, `len`, `n`"),
        ("n", COLUMNS, "`y` cannot be shared out"),
        ("m", COLUMNS | {"ids": [1]}, "differ: `code` 11, `w` 11, `ids` 1"),
        ("m", COLUMNS | {"w": [1, 2]}, "no axis for `m`"),
        ("m", {}, "`code` is not given"),
    ]:
        with pytest.raises(gpuvm.InputError, match=why):
            gpuvm.dask.shard(script, axis, arguments)


def test_a_worker_killed_in_mid_run_loses_nothing(client, tmp_path):
    def die_on_print(marker):
        """The first worker whose script prints is killed there, between two stages."""
        import builtins

        def fatal(*_, **__):
            try:
                Path(marker).touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)

        builtins.print = fatal

    script = gpuvm.compile(
        """in a: f32[n]; in b: f32[n]; in target: f32[n]
        extern fn model[m](a: f32, b: f32) -> f32; out loss: f32[m]
        parallel k in 0..m, i in 0..n { loss[k] += (model[k](a[i], b[i]) - target[i]) ** 2 }
        print("summed")
        parallel k in 0..m { loss[k] /= n }"""
    )
    before = set(client.run(os.getpid).values())
    client.run(die_on_print, tmp_path / "killed")
    results = gpuvm.dask.shard(script, "model", DATA | {"model": FORMULAS}, shards=6)
    assert_same(results["loss"], script(model=FORMULAS, **DATA)["loss"])
    assert (tmp_path / "killed").exists()
    assert len(before - set(client.run(os.getpid).values())) == 1


@pytest.mark.parametrize(
    "formula",
    ["x[:, 0] + x[:, 2]", "x[:, 1] * y", "c[:, :, 0] + x[:, 0]", "x[0] + t[1]", "m[:, 0] - y"],
)
def test_a_colon_names_a_column(formula):
    shapes = {"x": (7, 3), "y": (7,), "c": (4, 7, 2), "t": (2, 3), "m": (7, 2)}
    operands = {name: RNG.normal(size=shape) for name, shape in shapes.items()}
    lazy = operands | {name: da.from_array(operands[name], 2) for name in "xyc"}
    result, expected = gpuvm.dask.eval(formula, lazy), eval(formula, {}, operands)
    assert result.shape == expected.shape
    assert_same(result.compute(scheduler="sync"), expected)
    with pytest.raises(gpuvm.CompileError, match=r"x\[:, 0\]"):
        gpuvm.dask.eval("x0 + x1", lazy)


def test_a_colon_names_a_column_of_a_frame():
    frame = pd.DataFrame(DATA)
    result = gpuvm.dask.eval("x[:, 0] * x[:, 1]", {"x": dd.from_pandas(frame, npartitions=3)})
    pd.testing.assert_series_equal(result.compute(), (frame.a * frame.b).rename("result"))


@pytest.mark.parametrize("partitions", [(1, 1), (2, 2), (2, 3)])
@pytest.mark.parametrize("sort", [False, True])
def test_series_are_aligned_or_refused(partitions, sort):
    cost = pd.Series(np.arange(1.0, 7.0))
    units = (cost + 1).iloc[[2, 1, 0, 5, 4, 3]]
    lazy = {
        name: dd.from_pandas(series, npartitions=count, sort=sort)
        for name, series, count in zip(["cost", "units"], [cost, units], partitions, strict=True)
    }
    for evaluate in [lambda *it: gpuvm.dask.eval(*it).compute(scheduler="sync"), gpuvm.eval]:
        try:
            result = evaluate("cost / units", lazy)
        except gpuvm.InputError as error:
            assert not sort and "labels" in str(error)
        else:
            assert_same(pd.Series(result).sort_index().to_numpy(), (cost / units).to_numpy())


def test_pandas_operands_are_checked_before_they_are_split(client):
    series = pd.Series([1, 2])
    with pytest.raises(gpuvm.InputError, match="different labels"):
        gpuvm.dask.eval("a + b + x", {"a": series, "b": series[::-1], "x": da.ones(2)})
    for bad in [pd.Series(["1", "2"]), [2**53 + 1, 0.5]]:
        with pytest.raises(gpuvm.InputError, match="`a` cannot be used"):
            gpuvm.dask.eval("a + x", {"a": bad, "x": da.ones(2)})
    script = gpuvm.compile(
        """extern fn f[m]() -> i64; in a: i64[m]; in b: i64[m]; out y: i64[m]
        parallel k in 0..m { y[k] = a[k] + b[k] + f[k]() }"""
    )
    arguments = {"f": ["0", "0"], "a": series, "b": [2**53 + 1, 1.0]}
    assert_same(gpuvm.dask.shard(script, "f", arguments)["y"], [2**53 + 2, 3])
    with pytest.raises(gpuvm.InputError, match="different labels"):
        gpuvm.dask.shard(script, "f", arguments | {"b": series[::-1]})


@pytest.mark.parametrize("partitions", [1, 2, 4])
@pytest.mark.parametrize("dtype", ["Int64", "int64[pyarrow]"])
def test_nullable_integers_stay_integers(dtype, partitions):
    a = pd.Series([2**53 + 1, 1, None, 2], dtype="Int64", name="result")
    lazy = {"a": dd.from_pandas(a.astype(dtype), npartitions=partitions)}
    for formula, expected in [
        ("a + 0", a),
        ("a % 10", a % 10),
        ("8 // a", 8 // a),
        ("a > 1", a > 1),
        ("a % 10 / 2", (a % 10 / 2).astype("float64")),
    ]:
        result = gpuvm.dask.eval(formula, lazy)
        assert result.dtype == expected.dtype
        pd.testing.assert_series_equal(result.compute(scheduler="sync"), expected, check_exact=True)


@pytest.mark.parametrize("partitions", [1, 2])
def test_no_partition_has_a_type_of_its_own(partitions):
    def compute(formula, x):
        return gpuvm.dask.eval(formula, {"x": x}).compute(scheduler="sync")

    frame = pd.DataFrame({"a": [2**53 + 1, 1, 3, 2], "b": [1, 1, None, 2]}, dtype="Int64")
    with pytest.raises(gpuvm.InputError, match="fillna"):
        compute("x[:, 0]", dd.from_pandas(frame, npartitions=partitions))
    objects = da.from_array(np.array([1, 2, 0.5, 4], object), 4 // partitions)
    assert_same(compute("x + 1", objects), np.array([2, 3, 1.5, 5]))
    with pytest.raises(gpuvm.InputError, match="round|no float holds"):
        compute("x", da.from_array(np.array([2**53 + 1, 2, 0.5, 4], object), 4 // partitions))
    categories = pd.Series([1, 2, None, 4], dtype=pd.CategoricalDtype([1, 2, 4]))
    found = compute("x + 1", dd.from_pandas(categories, npartitions=partitions))
    assert_same(found.to_numpy(), np.array([2, 3, np.nan, 5]))


def test_shards_keep_their_bodies_notation_and_errors(client):
    script = gpuvm.compile("""in wanted: bool[m]; extern fn f[m](a: f32, b: f32) -> f32
        out y: f32[m]; parallel k in 0..m { if wanted[k] { y[k] = f[k](6, 0) } }""")
    texts = ["div(p, q)", "p", "neg(p)", "{ return f32(i32(p) ^ 2) }"]
    bodies = script.bodies("f", texts, on_error="trap", dialect="gplearn", inputs=["p", "q"])
    y = gpuvm.dask.shard(script, "f", {"f": bodies, "wanted": [True, True, True, False]})["y"]
    assert list(y) == [1, 6, -6, 0]
    with pytest.raises(gpuvm.Trap, match=r"f\[3\]:1: .*did not compile"):
        gpuvm.dask.shard(script, "f", {"f": bodies, "wanted": [True] * 4})


def test_a_formula_may_have_a_notation_and_definitions(client):
    x = RNG.normal(size=(50, 2))
    lazy = da.from_array(x, (7, 1))
    for formula, options in [
        ("x0 - x1", {}),
        ("X1 - X2", {"dialect": "operon"}),
        ("a + f(b)", {"inputs": ["a", "b"], "definitions": "fn f(v: f64) -> f64 { return -v }"}),
    ]:
        assert_same(gpuvm.dask.eval(formula, lazy, **options).compute(), x[:, 0] - x[:, 1])
