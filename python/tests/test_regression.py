"""`SymbolicRegressor`. Tests that need a real search run on a GPU, or with GPUVM_TEST_HUGE=1."""

import pickle
import shutil
import signal

import numpy as np
import pandas as pd
import pytest
import sympy
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import gpuvm
from gpuvm.sklearn import SymbolicRegressor
from gpuvm.sklearn._problem import SOURCES

# One set of primitives, so that the scripts are compiled once.
SMALL = {"primitives": "+ * /", "max_size": 7, "population_size": 8, "random_state": 0}


def small(**params):
    return SymbolicRegressor(**{"generations": 1} | SMALL | params)


def large(**params):
    return SymbolicRegressor(
        **{"generations": 48, "population_size": 128, "random_state": 0} | params
    )


def rows(count, columns, low=1, high=5):
    return np.random.default_rng(count).uniform(low, high, (count, columns))


def noise(count, spread):
    return np.random.default_rng(0).normal(0, spread, count)


def test_scikit_learns_checks():
    check_estimator(small(max_size=3), on_skip=None)


def test_a_name_in_any_alphabet_needs_no_backticks():
    frame = pd.DataFrame(rows(24, 2), columns=["θ", "2π"])
    model = small(generations=4).fit(frame, frame["θ"] / frame["2π"])
    assert model.formula_ == "θ/`2π`"
    assert np.array_equal(gpuvm.eval(model.formula_, frame), model.predict(frame))


def test_a_frame_in_any_units_gives_a_formula_in_its_names():
    a, b = rows(24, 2).T
    frame = pd.DataFrame({"fixed": 7.0, "Mass (kg)": 1e30 * a, "if": 1e-20 * b})
    y = 2.5e-40 * frame["Mass (kg)"] / frame["if"]
    model = small(generations=4).fit(frame, y)
    assert model.formula_ == "2.5e-40*`Mass (kg)`/`if`"
    assert np.array_equal(gpuvm.eval(model.formula_, frame), model.predict(frame))
    assert model.sympy().free_symbols == {sympy.Symbol("Mass (kg)"), sympy.Symbol("if")}
    front = model.pareto_front_
    assert front[-1] == {"size": 3, "loss": model.loss_, "formula": model.formula_}
    for entry in front[:-1]:
        errors = gpuvm.eval(entry["formula"], frame) - y
        assert entry["loss"] == pytest.approx(np.mean(errors**2), rel=1e-9, abs=0)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(frame), model.predict(frame))


def test_a_weight_is_a_number_of_copies_and_order_does_not_matter():
    x, counts = rows(16, 2), np.arange(16) % 4
    y = x[:, 0] + noise(16, 0.1)
    weighted = small().fit(x, np.where(counts == 0, 1e9, y), sample_weight=counts)
    repeated = small().fit(x.repeat(counts, axis=0)[::-1], y.repeat(counts)[::-1])
    assert weighted.pareto_front_ == repeated.pareto_front_


def test_large_whole_weights_are_not_taken_for_so_many_observations():
    x = rows(40, 2)
    y = x[:, 0] + noise(40, 0.5)
    whole, other = (small(generations=3).fit(x, y, 1e5 + it * np.arange(40)) for it in (1, 1.001))
    assert whole.size_ == other.size_ == 1


def test_a_failed_fit_leaves_the_last_one_as_it_was():
    frame = pd.DataFrame(rows(12, 2), columns=["a", "b"])
    model = small().fit(frame, frame.a)
    with pytest.raises(ValueError, match="missing"):
        model.fit(frame[["b", "a"]] * np.nan, frame.a)
    assert model.sympy() == sympy.Symbol("a") and np.array_equal(model.predict(frame), frame.a)


def test_eval_reads_the_formula_on_any_frame_that_was_fitted():
    large = rows(24, 2, 3e9, 4e9).astype(np.int64)
    for columns, formula in [(large, "f64(x0)*f64(x1)"), (large % 100, "x0*x1")]:
        frame, y = pd.DataFrame(columns), columns.astype(float).prod(axis=1)
        assert small(generations=4).fit(frame, y).formula_ == formula
        assert np.array_equal(gpuvm.eval(formula, frame), y)
    flags = pd.DataFrame(large % 2 == 0, columns=["p", "q"])
    model = small().fit(flags, 1.0 * flags.p + flags.q)
    assert np.array_equal(gpuvm.eval(model.formula_, flags), model.predict(flags))


def test_a_warm_start_drops_what_the_new_primitives_cannot_write():
    x = rows(24, 2)
    model = small(generations=4, warm_start=True).fit(x, x[:, 0] / x[:, 1])
    assert model.formula_ == "x0/x1"
    assert "/x" not in model.set_params(primitives="+").fit(x, x[:, 0] / x[:, 1]).formula_


def test_extreme_numbers():
    x = rows(24, 2)
    model = small(generations=4, loss="square(prediction-y)").fit(
        x, 1e25 * x[:, 0], x[:, 1] * 1e307
    )
    assert model.formula_ == "1e+25*x0"
    with pytest.warns(UserWarning, match="rescale X"):
        small(generations=4).fit(x * 1e-200, x.prod(axis=1))


def test_constant_tables():
    assert small().fit(rows(5, 2), np.full(5, 0.25)).predict(rows(2, 2)).tolist() == [0.25, 0.25]
    assert small().fit(np.ones((4, 1)), [1, 2, 3, 6]).formula_ == "3.0"


def test_an_interrupted_search_keeps_its_best_and_can_go_on(capsys):
    class Interrupted(SymbolicRegressor):
        def _observe(self, *_):
            signal.raise_signal(signal.SIGINT)

    x = rows(24, 1)
    y = x[:, 0] + noise(24, 0.01)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.warns(UserWarning, match="interrupted"):
        model = Interrupted(max_time=60, **SMALL).fit(x, y)
    assert model.generations_ == 1 and model.score(x, y) > 0.99
    assert capsys.readouterr().err == ""

    model.__class__, before = SymbolicRegressor, model.pareto_front_[-1]["loss"]
    model.set_params(warm_start=True, max_time=None, generations=1, verbose=True).fit(x, y)
    assert model.generations_ == 2 and model.pareto_front_[-1]["loss"] <= before * (1 + 1e-5)
    assert "generation 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"primitives": ["+", "sine"]}, "unknown name `sine`"),
        ({"primitives": []}, "1 to 60 primitives"),
        ({"primitives": ["fn log(a: f32) -> f32 { return a }"]}, "another name than `log`"),
        ({"loss": "abs(y - guess)"}, "unknown name `guess`"),
        ({"loss": "y - prediction"}, "never be negative"),
        ({"loss": "y"}, "depend on `prediction`"),
        ({"max_size": 0}, "max_size"),
        ({"search": "no such folder"}, "search.gs"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises((ValueError, gpuvm.CompileError), match=message):
        small(**params).fit(rows(4, 1), [1, 2, 3, 4])


def test_what_is_not_a_number_is_refused():
    y, durations = np.arange(1.0, 4), pd.to_timedelta([1, None, 3], unit="s")
    model = small().fit(pd.DataFrame({"t": y}), y)
    for column in [durations, pd.date_range("2020", periods=3, tz="UTC"), ["01", "02", "03"]]:
        for frame in [pd.DataFrame({"t": column}), pd.DataFrame({"a": y, "t": column})]:
            with pytest.raises(ValueError, match="X cannot be used: in the column 't'"):
                small().fit(frame, y)
        with pytest.raises(ValueError, match="in the column 't'"):
            model.predict(pd.DataFrame({"t": column}))
    good = {"X": y[:, None], "y": y, "sample_weight": y}
    for name, value in good.items():
        with pytest.raises(ValueError, match=f"{name} cannot be used: it has masked"):
            small().fit(**good | {name: np.ma.masked_equal(value, 2)})
        with pytest.raises(ValueError, match=f"{name} cannot be used: .* timedelta"):
            small().fit(**good | {name: value.astype("m8[s]")})


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_a_column_may_be_called_f64(dtype):
    frame = pd.DataFrame({"f64": np.arange(1, 21, dtype=dtype) * (np.iinfo(dtype).max // 20)})
    y = frame["f64"].astype(float) ** 2
    model = small(generations=4).fit(frame, y)
    np.testing.assert_allclose(gpuvm.eval(model.formula_, frame), y, rtol=1e-12)


def test_bad_tables():
    frame = pd.DataFrame({"a": [1, 2, 3], "b": pd.array([1, None, 3], "Int64")})
    with pytest.raises(ValueError, match=r"missing value \(NaN\) in column b"):
        small().fit(frame, [1, 2, 3])
    with pytest.raises(ValueError, match="cannot name the column 'a`b'"):
        small().fit(pd.DataFrame({"a`b": [1, 2, 3]}), [1, 2, 3])
    with pytest.raises(ValueError, match="rescale it"):
        small().fit(frame[["a"]], [1e-200, 0, 0])
    with pytest.raises(ValueError, match="y contains NaN"):
        small().fit(frame[["a"]], [1, np.nan, 3])
    with pytest.raises(ValueError, match=r"y cannot be used: the element at \[1\] is None"):
        small().fit(frame[["a"]], np.array([1, None, 3]))
    with pytest.raises(ValueError, match="extreme for this loss"):
        small(loss="log1p(abs(y - prediction))").fit(frame[["a"]], [1e20, 2e20, 4e20])
    with pytest.raises(ValueError, match="name of a primitive"):
        small(primitives=["fn a(x: f32) -> f32 { return x }"]).fit(frame[["a"]], [1, 2, 3])


def test_every_tier_gives_the_same_formulas(gpu, tier):
    x = rows(300, 3)
    y = np.sin(x[:, 0]) * x[:, 1] + noise(300, 0.1)
    models = [large(generations=18, tier=it).fit(x, y) for it in ("cpu", tier)]
    assert models[0].pareto_front_ == models[1].pareto_front_


@pytest.mark.parametrize(
    "law", ["x0*x1/(4*pi*x2**2)", "9.81*x0 - x1*x2/2", "x0*sin(x1)", "x0/(x1 + x2)"]
)
def test_a_law_is_found_exactly_and_ends_the_search(speed, law):
    x = rows(200, 3)
    model = large(generations=1000).fit(x, gpuvm.eval(law, x))
    assert model.formula_ == law and model.generations_ < 200


def test_constants_are_polished_in_double_precision(speed):
    x = rows(100, 2)
    x[:, 1] += 1e9
    y = np.e * x[:, 0] + np.sqrt(2) * (x[:, 1] - 1e9)
    assert np.abs(large().fit(x, y).predict(x) - y).max() < 1e-6
    assert np.abs(large().fit(x[:, :1], np.exp(x[:, 0] / np.e)).predict([[np.e]]) - np.e) < 1e-12


def test_noise_is_not_fitted_even_among_100_columns(speed):
    x = rows(200, 100)
    model = large().fit(x, 3 * x[:, 17] * x[:, 80] + noise(200, 1))
    assert {str(it) for it in model.sympy().free_symbols} == {"x17", "x80"} and model.size_ <= 5


def test_there_is_no_pole_between_the_rows(speed):
    x = np.r_[rows(30, 1, -3, -1), rows(31, 1, 1, 3)]
    model = large().fit(x, 1 / x[:, 0] + noise(61, 0.02))
    between = {"x0": np.r_[0, np.linspace(-3, 3, 100_001)]}
    for entry in model.pareto_front_:
        assert np.abs(gpuvm.eval(entry["formula"], between)).max() < 100
    # An exact law is trusted.
    assert large().fit(x, 1 / x[:, 0]).formula_ == "1/x0"


def test_a_robust_loss_ignores_outliers(speed):
    x = rows(200, 1)
    y = 2 * x[:, 0] + 1 + np.where(np.arange(200) % 8 == 0, 50, noise(200, 0.01))
    model = large(loss="abs(y - prediction)", max_size=5).fit(x, y)
    assert model.predict([[1], [5]]) == pytest.approx([3, 11], abs=0.02)
    assert model.loss_ == pytest.approx(np.abs(model.predict(x) - y).mean())


def test_another_loss_on_an_extreme_target(speed):
    x = rows(60, 2)
    assert large(loss="abs(y - prediction)").fit(x, 1e25 * x.prod(axis=1)).formula_ == "1e+25*x0*x1"


def test_a_variable_far_from_zero_keeps_its_digits(speed):
    t = np.arange(60.0)
    model = large().fit(np.c_[1.7e12 + t], t**2)
    assert model.loss_ < 1e-12


def test_own_primitives(speed):
    # The search has a function of this name too.
    value = "fn value(a: f64, b: f64) -> f64 { return a / sqrt(1 + b * b) }"
    x = rows(100, 2)
    y = x[:, 0] / np.sqrt(1 + x[:, 1] ** 2)
    model = large(primitives=["+", "*", "max", value]).fit(x, y)
    assert model.formula_ in ("value(x0, x1)", "x0*value(1, x1)")
    assert np.allclose(gpuvm.eval(model.formula_, x, definitions=model.definitions_), y)
    assert model.sympy() == sympy.sympify("x0 / sqrt(1 + x1**2)")


def test_a_trap_names_the_primitive():
    first = "fn first(a: f32) -> f32 {\n  return a\n}"
    odd = 'fn odd(a: f32) -> f32 {\n  assert(a < 0, "big")\n  return a\n}'
    with pytest.raises(gpuvm.Trap, match=r"^odd:2: big, called from search.gs:") as caught:
        small(primitives=["+", first, odd]).fit(rows(4, 1), [1, 2, 3, 4])
    assert (caught.value.script, caught.value.line) == ("odd", 2)


def test_own_search(speed, tmp_path):
    shutil.copy(SOURCES / "search.gs", tmp_path)
    with open(tmp_path / "search.gs", "a") as script:
        script.write('assert(false, "mine")\n')
    with pytest.raises(gpuvm.Trap, match="mine"):
        small(search=tmp_path).fit(rows(4, 1), [1, 2, 3, 4])


def test_ten_million_rows(speed):
    x = np.random.default_rng(0).random((10**7, 2), np.float32)
    assert large().fit(x, x[:, 0] * x[:, 1]).formula_ == "x0*x1"


def test_islands_on_a_cluster_outlive_a_worker(speed):
    distributed = pytest.importorskip("distributed")
    x = rows(200, 3)
    y = x[:, 0] * np.sin(x[:, 1]) + noise(200, 0.01)
    with distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:

        class Unlucky(SymbolicRegressor):
            def _observe(self, *_):
                if len(workers := list(client.nthreads())) == 2:
                    client.retire_workers(workers[:1], close_workers=True)

        model = large(generations=40, population_size=32, max_size=12, client=client)
        whole = clone(model).fit(x, y)
        unlucky = Unlucky(**model.get_params()).fit(x, y)
        assert len(client.nthreads()) == 1
    assert unlucky.pareto_front_ == whole.pareto_front_ and whole.score(x, y) > 0.999
    assert pickle.loads(pickle.dumps(whole)).client is None
