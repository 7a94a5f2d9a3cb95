"""Formulas as other tools print them, against those tools' own values."""

import math
import pickle
import random
from functools import cache

import mpmath
import numpy as np
import pandas as pd
import pytest
from conftest import assert_same, module

import gpuvm

RNG = np.random.default_rng(0)
X = np.concatenate([RNG.normal(size=(40, 3)) * 2, [[0, 1, -1], [1e-4, 0, 2], [-2, -2, 0]]])
COLUMNS = dict(zip("xyz", X.T, strict=True))


@cache
def table(dtype="f64", tier="cpu"):
    source = f"""in rows: {dtype}[n, 3]; extern fn f[m](x: {dtype}[3]) -> {dtype}
        out y: {dtype}[m, n]; parallel k in 0..m, i in 0..n {{ y[k, i] = f[k](rows[i]) }}"""
    return gpuvm.compile(source, tier=tier)


def as_bodies(texts, rows=X, tier="cpu", **options):
    script = table("f64", tier)
    return script(f=script.bodies("f", texts, **options), rows=rows)["y"]


def check(texts, expected, tier="cpu", **options):
    """As bodies and through `eval`. Where the tool has no real value, `None`, any will do."""
    bodies = as_bodies(texts, tier=tier, **options)
    for text, wanted, body in zip(texts, expected, bodies, strict=True):
        wanted = np.broadcast_to(wanted, len(X))
        is_known = np.not_equal(wanted, None)
        assert is_known.any(), text
        for got in (body, np.broadcast_to(gpuvm.eval(text, X, tier=tier, **options), len(X))):
            pair = got[is_known].astype(float), wanted[is_known].astype(float)
            np.testing.assert_allclose(*pair, rtol=1e-9, atol=1e-12, err_msg=text)


def test_what_sympy_prints(tier):
    sympy = module("sympy")
    x, y, z = symbols = sympy.symbols("x y z")
    unary = """Abs sign floor ceiling frac Heaviside re im arg conjugate sec csc cot sech csch
        coth asec acsc acot asech acsch acoth erf erfc gamma loggamma factorial sqrt exp log"""
    forms = [getattr(sympy, name)(x) for name in unary.split()] + [
        sympy.Max(x, y, z, 0.5),
        sympy.Min(x, 1),
        sympy.Mod(x, y),
        sympy.Heaviside(x, 1),
        sympy.log(x, 3, evaluate=False),
        sympy.atan2(x, y),
        sympy.KroneckerDelta(x, y),
        x * sympy.E + sympy.EulerGamma + sympy.GoldenRatio + sympy.Catalan + sympy.pi,
        x * sympy.TribonacciConstant + sympy.Rational(1, 3),
        sympy.Piecewise((x, x < 0), (y**2, (y > 0) & (z > 0)), (3, True)),
        sympy.Piecewise((1, sympy.Eq(x, y) | ~(z > 1)), (2, sympy.Ne(x, 0)), (0, True)),
        sympy.Piecewise((sympy.oo, x > 1), (-sympy.oo, x < -1)),
        sympy.Piecewise((x, sympy.Xor(x > 0, y > 0, z > 0)), (y, True)),
        sympy.Piecewise((x, sympy.ITE(x > 0, y > 0, z > 0)), (y, True)),
    ]

    def value(form, row):
        try:
            number = form.subs(dict(zip(symbols, map(sympy.Rational, row), strict=True))).n(17)
        except ZeroDivisionError:
            return None
        return float(number) if number.is_extended_real or number is sympy.nan else None

    expected = [[value(form, row) for row in X] for form in forms]
    check([str(form) for form in forms], expected, tier, inputs=["x", "y", "z"])


def test_numexpr_s_functions(tier):
    numexpr = module("numexpr")
    unreal = {"complex", "contains", "sum", "prod", "min", "max"}
    two = {"fmod", "arctan2", "hypot", "nextafter", "copysign", "maximum", "minimum"}
    names = sorted(numexpr.expressions.functions.keys() - unreal - {"where"})
    texts = [f"{name}(x, y)" if name in two else f"{name}(x)" for name in names]
    texts += ["where(x > 0, y, z)", "(x > 0) * x", "1 - (x > y)", "x % y", "(x > 0) / 4"]
    expected = [numexpr.evaluate(text, COLUMNS).real for text in texts]
    check(texts, expected, tier, inputs=["x", "y", "z"])
    assert_same(gpuvm.eval("x.real + y.imag", COLUMNS), X[:, 0])
    edges = np.float32([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-45, 3.4028235e38])
    operands = {"a": edges[:, None], "b": edges}
    with np.errstate(all="ignore"):
        for name in ("nextafter", "fmod"):
            expected = getattr(np, name)(*operands.values())
            assert_same(gpuvm.eval(f"{name}(a, b)", operands, tier=tier), expected)


def test_pysr_s_operators(tier):
    a, b, c = X.T
    with np.errstate(all="ignore"):
        expected = {
            "square(x0) + cube(x₁) − neg(x2)": a**2 + b**3 + c,
            "inv(x0) * 1e−3": 1e-3 / a,
            "relu(x0)": np.maximum(a, 0),
            "cond(x0, x1)": (a > 0) * b,
            "greater(x0, x1) + 2 * less(x0, x1)": (a > b) + 2 * (a < b),
            "greater_equal(x0, x1) + 2 * less_equal(x0, x1)": (a >= b) + 2 * (a <= b),
            "logical_or(x0, x1) + logical_and(x0, x1)": (a > 0) * 1 + (b > 0),
            "plus(mult(x0, x1), sub(x2, div(x0, 2)))": a * b + c - a / 2,
            "mod(x0, 1.5) + muladd(x0, x1, x2)": a % 1.5 + a * b + c,
            "atanh_clip(x0 / 3)": np.arctanh((a / 3 + 1) % 2 - 1),
            "sqrt_abs(x0) + log_abs(x1) + pow_abs(x2, 1.5)": (
                abs(a) ** 0.5 + np.log(abs(b)) + abs(c) ** 1.5
            ),
            "safe_log(x0)": np.where(a > 0, np.log(a), np.nan),
            "(x0 > 0) * x1 ^ 2": (a > 0) * b**2,
        }
    check(list(expected), expected.values(), tier)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_special_functions_are_accurate(dtype):
    info, is_single = np.finfo(dtype), dtype == np.float32
    top = 35 if is_single else 171
    cases = [
        ("erfc", RNG.uniform(-6, 9 if is_single else 26, 300), 6),
        ("gamma", np.append(RNG.uniform(-top + 5, top, 200), RNG.uniform(-3, 3, 200)), 10),
        ("loggamma", np.append(RNG.uniform(0, 9, 200), 10 ** RNG.uniform(-30, 30, 99)), 8),
    ]
    for name, points, bound in cases:
        points = points.astype(dtype)
        for point, got in zip(points, gpuvm.eval(f"{name}(x)", {"x": points}), strict=True):
            with mpmath.workdps(30):
                exact = getattr(mpmath, name)(float(point))
                scale = max(abs(exact), 1 if name == "loggamma" else info.tiny)
                assert abs(float(got) - exact) <= bound * np.spacing(dtype(scale)), (name, point)
    whole = np.arange(10 if is_single else 17, dtype=dtype)
    factorials = [math.factorial(int(it)) for it in whole]
    assert_same(gpuvm.eval("factorial(n)", {"n": whole}), factorials, dtype)
    edges = dtype([0, -0.0, -1, np.inf, -np.inf, np.nan, 500, -500.5])
    expected = [np.inf, -np.inf, np.nan, np.inf, np.nan, np.nan, np.inf, -0.0]
    assert_same(gpuvm.eval("gamma(x)", {"x": edges}), expected, dtype)
    assert_same(gpuvm.eval("erfc(x)", {"x": edges[3:7]}), [0, 2, np.nan, 0], dtype)


def test_gplearn_s_programs(tier):
    module("gplearn")
    from gplearn.genetic import SymbolicRegressor

    functions = [
        "add",
        "sub",
        "mul",
        "div",
        "sqrt",
        "log",
        "abs",
        "neg",
        "inv",
        "max",
        "min",
        "sin",
        "cos",
        "tan",
    ]
    search = SymbolicRegressor(
        population_size=40, generations=1, function_set=functions, init_depth=(2, 4), random_state=0
    )
    programs = search.fit(X, X[:, 0])._programs[-1]
    for it in programs:
        # It prints three decimals of each constant.
        it.program = [round(node, 3) if isinstance(node, float) else node for node in it.program]
    check([str(it) for it in programs], [it.execute(X) for it in programs], tier, dialect="gplearn")


def test_dialects_count_columns_in_their_own_ways():
    check(["((-0.5) * X1) + (X3 ^ 2)"], [-0.5 * X[:, 0] + X[:, 2] ** 2], dialect="operon")
    check(["min(X1, nan)", "max(nan, X1)"], [X[:, 0], np.nan], dialect="operon")
    check(["X0 + X2"], [X[:, 0] + X[:, 2]], dialect="gplearn")
    for run in (as_bodies, lambda text, **options: gpuvm.eval(text, X, **options)):
        with pytest.raises(gpuvm.CompileError, match=r"(?s)there is no `X0`.*counted from 1"):
            run("X0", dialect="operon")
        for text in ("X1", "add(x0, x1)"):
            with pytest.raises(gpuvm.CompileError, match="dialect"):
                run(text)
        with pytest.raises(gpuvm.InputError, match="there is no dialect `deap`"):
            run("X1", dialect="deap")
    # The same text is kept apart in each dialect, and a column of that very name comes first.
    for _ in range(3):
        assert gpuvm.eval("sqrt(X1)", {"X1": [-4.0], "X": X}, dialect="gplearn") == 2
        assert np.isnan(gpuvm.eval("sqrt(X1)", {"X1": [-4.0]}))


def test_inputs_name_a_row_s_elements():
    names = ["gamma", "unit price", "E"]
    check(["gamma * `unit price` - E"], [X[:, 0] * X[:, 1] - X[:, 2]], inputs=names)
    assert_same(as_bodies("{ let E: f64 = 2; return gamma * E }", inputs=names)[0], X[:, 0] * 2)
    frame = pd.DataFrame(X, columns=names)
    scaled = gpuvm.eval("E * k", {"data": frame, "k": 2}, inputs=frame.columns)
    assert_same(scaled, X[:, 2] * 2)
    assert_same(gpuvm.eval("E * 2", frame, inputs=names), scaled)
    scalars = gpuvm.compile("extern fn f(a: f32, b: f32) -> f32; out y: f32; y = f(5, 3)")
    assert scalars(f=scalars.bodies("f", "b - a", inputs=["b", "a"]))["y"] == 2
    for inputs, why in [
        (["a", "b"], "2 inputs are named, but .* 3"),
        (["a", "b", "a"], "two inputs are called `a`"),
        ("abc", "must be a list of names"),
        (["a", "b", 3], r"`inputs\[2\]` must be text"),
    ]:
        with pytest.raises(gpuvm.InputError, match=why):
            as_bodies("a", inputs=inputs)
        with pytest.raises(gpuvm.InputError, match=why):
            gpuvm.eval("a", X, inputs=inputs)
    with pytest.raises(gpuvm.InputError, match="array of two axes"):
        gpuvm.eval("a", {"p": X, "q": X}, inputs=["a", "b", "c"])


def test_a_user_s_own_name_wins():
    operands = {"E": [2.0], "gamma": [3.0], "oo": [4.0], "x₁": [5.0], "x1": [6.0], "re": [7.0]}
    for _ in range(3):
        assert gpuvm.eval("E * gamma + oo + re", operands) == 17
        assert gpuvm.eval("x₁", operands) == 5
    assert gpuvm.eval("cube(2)", definitions="fn cube(x: f64) -> f64 { return x }") == 2
    script = gpuvm.compile("""const E = 10; fn log(x: f32) -> f32 { return 7 }
        fn relu(x: f32) -> f32 { return -x }
        extern fn f(X0: f32, X1: f32) -> f32; out y: f32; y = f(1, 2)""")
    assert script(f=script.bodies("f", "relu(E) + log(X0) + X1", dialect="gplearn"))["y"] == -1
    assert script(f=script.bodies("f", "X1", dialect="operon"))["y"] == 2


def test_definitions(tier):
    definitions = """const LEAST = 0.5
        fn aq(a: f64, b: f64) -> f64 { return a / sqrt(1 + square(b)) }
        fn halvings(v: f32) -> i32 {
            var n = 0
            while abs(v) / 2 ** n > LEAST { n += 1 }
            assert(n < 20, "too large")
            return n
        }"""
    options = {"definitions": definitions, "tier": tier}
    got = gpuvm.eval("aq(x, y) + LEAST", COLUMNS, **options)
    np.testing.assert_allclose(got, X[:, 0] / np.hypot(1, X[:, 1]) + 0.5, atol=1e-15)
    assert list(gpuvm.eval("halvings(x)", {"x": [0.5, 3, -8]}, **options)) == [0, 3, 4]
    with pytest.raises(gpuvm.Trap, match="too large") as trap:
        gpuvm.eval("halvings(x)", {"x": [1e7]}, **options)
    assert (trap.value.script, trap.value.line) == ("definitions", 6)
    for formula, source, place in [
        ("f(x)", "\nfn f(v: f64) -> f64 { return x }", ("definitions", 2, 30)),
        ("f(x)", "fn f(", ("definitions", 1, 6)),
        ("x", "out y: f32", ("definitions", 1, 1)),
        ("1 + aq(x)", definitions, ("formula", 1, 5)),
    ]:
        with pytest.raises(gpuvm.CompileError) as error:
            gpuvm.eval(formula, COLUMNS, definitions=source)
        assert error.value.diagnostics[0][1:4] == place


def test_a_name_with_spaces_gets_a_hint():
    with pytest.raises(gpuvm.CompileError, match="in backticks: `Unit price`"):
        gpuvm.eval("2 * Unit price + 1", {"Unit price": [1]})


def test_a_text_that_does_not_compile_may_trap(tier):
    script = table("f64", tier)
    texts = [f"X0 + {k}" for k in range(200)]
    texts[70], texts[71], texts[199] = "sqtr(X0)", "X0 + {}", "{ return f64(i32(X0) ^ 2) }"
    bodies = script.bodies("f", texts, on_error="trap", dialect="gplearn")
    assert (len(bodies), list(bodies.errors)) == (200, [70, 71, 199])
    for owner, given in [(script, bodies), pickle.loads(pickle.dumps((script, bodies)))]:
        assert given.errors == bodies.errors
        with pytest.raises(gpuvm.Trap, match="did not compile: unknown name `sqtr`") as trap:
            owner(f=given, rows=X)
        assert (trap.value.script, trap.value.item) == ("f[70]", (70, 0))
    safe = gpuvm.compile(
        """in rows: f64[n, 3]; extern fn f[m](x: f64[3]) -> f64; out y: f64[m, n]
        parallel k in 0..m, i in 0..n { y[k, i] = try f[k](rows[i]) else nan }""",
        tier=tier,
    )
    expected = X[:, 0] + np.arange(200)[:, None]
    expected[[70, 71, 199]] = np.nan
    kept = safe.bodies("f", texts, on_error="trap", dialect="gplearn")
    assert_same(safe(f=kept, rows=X)["y"], expected)
    assert script.bodies("f", ["x0"], on_error="trap").errors == {}
    with pytest.raises(gpuvm.InputError, match="`raise` or `trap`"):
        script.bodies("f", texts, on_error="ignore")


def test_any_text_compiles_or_has_an_error():
    words = "x0 X1 x₁ 2 0.5 E oo True ( ) ( ) , , + * ^ > & ~ − Piecewise( Max( gamma( log( Eq( if"
    choose = random.Random(0).choices
    texts = [" ".join(choose(words.split(), k=1 + k % 9)) for k in range(2000)]
    bodies = table().bodies("f", texts, on_error="trap")
    good = [text for k, text in enumerate(texts) if k not in bodies.errors]
    assert 50 < len(good) == len(as_bodies(good)) < 2000
    for k, message in list(bodies.errors.items())[::5]:
        assert table().bodies("f", texts[k], on_error="trap").errors == {0: message}
