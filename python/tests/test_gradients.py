"""`grad` and `vjp`, against SymPy, JAX and PyTorch's `gradcheck`."""

import pickle
import re

import numpy as np
import pytest
import sympy
from conftest import ROOT, assert_same, module

import gpuvm

RANDOM = np.random.default_rng(1)
UNARY = [
    "sqrt",
    "exp",
    "log",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "atanh",
    "erf",
    "cbrt",
    "abs",
]
FORMULAS = {f"{name}(x * y)": f"{name}(x * y)" for name in UNARY} | {
    "acosh(x + y + 1)": "acosh(x + y + 1)",
    "rsqrt(x) * exp2(y)": "2**y / sqrt(x)",
    "expm1(x) / log1p(y)": "(exp(x) - 1) / log(1 + y)",
    "log2(x) - log10(y)": "log(x, 2) - log(y, 10)",
    "x**y + x**3": "x**y + x**3",
    "atan2(x, y) * hypot(x, y)": "atan2(x, y) * sqrt(x**2 + y**2)",
    "fma(x, y, x) - copysign(x, -y)": "x * y + 2 * x",
    "min(x, y) * fmax(x, y) + max(x, y) - 3 * fmin(x, y)": "x * y + Max(x, y) - 3 * Min(x, y)",
    "(x + 3) % (y + 2)": "x + 1 - y",
    "x * (floor(x) + ceil(y) + trunc(x) + round(y / 9) + x // (y + 1))": "x",
}


@pytest.mark.parametrize("formula", FORMULAS)
def test_each_operation_against_sympy(formula, tier):
    x, y = symbols = sympy.symbols("x y", positive=True)
    expression = sympy.sympify(FORMULAS[formula], {"x": x, "y": y})
    at = {"x": np.array([0.2, 0.7]), "y": np.array([0.9, 0.4])}
    for text, by in [("grad(@, x)", [x]), ("grad(@, y)", [y]), ("grad(grad(@, x), y)", [x, y])]:
        found = gpuvm.eval(text.replace("@", formula), at, tier=tier)
        exact = expression.diff(*by)
        expected = [float(exact.subs(zip(symbols, it))) for it in zip(*at.values())]
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("name", ["gamma", "loggamma", "factorial", "erfc"])
def test_special_functions_at_their_special_cases(name):
    x, at = sympy.Symbol("x"), np.array([0.25, 1, 2, 3, 4.5, 20])
    exact = getattr(sympy, name)(x).diff(x)
    found = gpuvm.eval(f"grad({name}(x), x)", {"x": at})
    np.testing.assert_allclose(found, [float(exact.subs(x, it)) for it in at], rtol=1e-10)


def test_decompositions_where_singular_values_are_equal(tier):
    source = """use "std/linear"
    in m: mat3[n]; in flat: mat2[n]; out slopes: mat3[n, 4]; out of_flat: mat2[n]
    fn part(m: mat3, k: i32) -> f32 {
        let svd = svd3(m)
        if k == 0 { return dot(svd.sigma, svd.sigma) }
        return (svd.u @ mat3(svd.sigma) @ transpose(svd.v))[0, 1]
    }
    fn stretch(m: mat3) -> f32 { return trace(polar3(m).stretch) }
    fn corner(m: mat3) -> f32 { return grad(stretch(m), m)[0, 1] }
    fn squares(m: mat2) -> f32 { return dot(svd2(m).sigma, svd2(m).sigma) }
    parallel i in 0..n {
        for k in 0..2 { slopes[i, k] = grad(part(m[i], k), m[i]) }
        slopes[i, 2] = grad(stretch(m[i]), m[i])
        slopes[i, 3] = grad(corner(m[i]), m[i])
        of_flat[i] = grad(squares(flat[i]), flat[i])
    }"""

    def rotation(m):
        u, _, back = np.linalg.svd(m)
        return u @ back

    turns = rotation(np.eye(3) + uniform(2, 4, 3, 3) / 2)
    m = turns[0] * np.array([[1, 1, 1], [1, 1, 1], [2, 1, 1], [3, 2, 1]])[:, None] @ turns[1]
    m[0], flat = np.eye(3), rotation(np.eye(2) + uniform(4, 2, 2) / 2)
    slopes, of_flat = gpuvm.compile(source, tier=tier)(m=m, flat=flat).values()
    np.testing.assert_allclose(of_flat, 2 * flat, atol=1e-4)
    np.testing.assert_allclose(slopes[:, 0], 2 * m, atol=1e-4)
    # Singular vectors have a derivative only where the values differ.
    assert np.isnan(slopes[:3, 1]).all()
    steps = np.eye(9).reshape(3, 3, 3, 3)
    np.testing.assert_allclose(slopes[3, 1], steps[0, 1], atol=1e-4)
    np.testing.assert_allclose(slopes[:, 2], rotation(m), atol=1e-4)
    after, before = (rotation(m[:, None, None] + it * steps)[..., 0, 1] for it in (1e-6, -1e-6))
    np.testing.assert_allclose(slopes[:, 3], (after - before) / 2e-6, atol=1e-4)


def test_svd3_of_columns_that_are_orthogonal_and_equally_long(tier):
    script = gpuvm.compile(
        """use "std/linear"
        in m: mat3[n]; out y: f32[n]
        parallel i in 0..n { let it = svd3(m[i]); y[i] = it.sigma.x + it.u[1, 0] * it.v[2, 0] }""",
        tier=tier,
    )

    def twin(m):
        u, sigma, back = np.linalg.svd(m)
        return sigma[..., 0] + u[..., 1, 0] * back[..., 0, 2]

    m = np.linalg.qr(uniform(8, 3, 3))[0] @ [[1, 0, 0.5], [0, 1, 0.3], [0, 0, 1]]
    steps = 1e-6 * np.eye(9).reshape(3, 3, 3, 3)
    expected = (twin(m[:, None, None] + steps) - twin(m[:, None, None] - steps)) / 2e-6
    np.testing.assert_allclose(script.vjp(m=m)[1](y=np.ones(8))["m"], expected, atol=1e-4)


def test_a_large_private_array_gets_fewer_checkpoints_and_then_an_error_at_its_line():
    source = """param k: f64 = 0; param turns = 9; out y: f64
        parallel i in 0..1 {
            var w: f64[SIZE]; for j in 0..turns { w[j + 1] = sin(w[j] + k) }; y += w[turns]
        }"""
    assert gpuvm.compile(source.replace("SIZE", "3600")).vjp()[1](y=1.0)["k"] == 9
    with pytest.raises(gpuvm.CompileError, match=":3: .* private arrays"):
        gpuvm.compile(source.replace("SIZE", "12000")).vjp()[1](y=1.0)


def test_fmod_passes_through_zero():
    assert gpuvm.eval("grad(fmod(x, 3), x)", {"x": [-1.0, 0, 1]}).tolist() == [1, 1, 1]


def test_one_number_with_two_spellings():
    assert gpuvm.eval("grad(x0^2 + x₀, x0)", np.array([[3.0, 4]])).tolist() == [7]
    assert gpuvm.eval("grad(x * x0, x)", {"x": 2.0, "x0": 3.0}) == 3
    for by in ("x0", "x[0]"):
        with pytest.raises(gpuvm.CompileError, match="may be one number"):
            gpuvm.eval(f"grad(x0 * x[0], {by})", {"x": np.array([3.0, 4])})


def test_formulas_keep_their_types():
    single, whole = np.float32([1, 2]), np.array([1, 2])
    assert_same(gpuvm.eval("grad(x * x * a, x)", {"x": single, "a": 3.0}), [6, 12], np.float32)
    assert_same(gpuvm.eval("grad(x * x, x)", {"x": whole}), [2, 4], np.float64)
    assert gpuvm.eval("sum(grad(a * x**2, a))", {"x": whole, "a": 3.0}) == 5
    for formula, why in [("grad(x - mean(x), x)", "a reduction"), ("grad(x, y)", "is not in")]:
        with pytest.raises(gpuvm.CompileError, match=why):
            gpuvm.eval(formula, {"x": single, "y": single})


@pytest.fixture
def jnp():
    jax = module("jax")
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        yield jax.numpy


def kernel(name):
    return (ROOT / f"bench/kernels/{name}.gs").read_text()


def blur(np_, photo, radius):
    rows, columns = (np.arange(size) for size in photo.shape[:2])
    offsets = range(-radius, radius + 1)
    near = [(rows + dy, columns + dx) for dy in offsets for dx in offsets]
    terms = (photo[y.clip(0, rows[-1])][:, x.clip(0, columns[-1])] for y, x in near)
    return {"y": sum(terms) / len(near)}


def nbody(np_, stars, softening):
    d = stars[None, :, :3] - stars[:, None, :3]
    return {"y": (d * (stars[:, 3] * (softening + (d * d).sum(-1)) ** -1.5)[..., None]).sum(1)}


def heat(np_, plate, steps):
    for _ in range(steps):
        inside = (plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]) / 4
        change = abs(inside - plate[1:-1, 1:-1]).max()
        plate = plate.at[1:-1, 1:-1].set(inside)
    return {"y": plate, "change": change}


def black_scholes(np_, spot, strike, years, rate, volatility):
    cdf, spread = module("jax").scipy.stats.norm.cdf, volatility * np_.sqrt(years)
    d = (np_.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    return {"y": spot * cdf(d) - strike * np_.exp(-rate * years) * cdf(d - spread)}


LAYER = """in x: f32[n, d]; in w: f32[d, m]; in b: f32[m]; in pick: i32[n]
out loss: f32; out p: f32[n, m]; out sums: f32[m]
parallel i in 0..n {
    var total = 0.0
    for j in 0..m {
        var sum = b[j]
        for c in 0..d { sum += x[i, c] * w[c, j] }
        p[i, j] = exp(sum)
        total += p[i, j]
    }
    for j in 0..m { p[i, j] /= total }
    loss -= log(p[i, pick[i]])
    sums[pick[i]] += x[i, 0] * b[pick[i]]
}"""


def layer(np_, x, w, b, pick):
    p = module("jax").nn.softmax(x @ w + b)
    sums = np_.zeros(len(b)).at[pick].add(x[:, 0] * b[pick])
    return {"loss": -np_.log(p[np.arange(len(x)), pick]).sum(), "p": p, "sums": sums}


PRODUCT = """in a: f32[n, d]; in b: f32[d, m]; in v: f32[m]; out c: f32[n, m]; out most: f32[n]
parallel i in 0..n, j in 0..m { for k in 0..d { c[i, j] += a[i, k] * b[k, j] } }
parallel i in 0..n, j in 0..m { most[i] max= c[i, j] * v[j] + v[(j + 1) % m] }"""


def product(np_, a, b, v):
    return {"c": a @ b, "most": np_.maximum((a @ b * v + np_.roll(v, -1)).max(1), 0)}


def uniform(*shape):
    return RANDOM.uniform(0.5, 1.5, shape)


OPTIONS = {name: uniform(50) for name in ("spot", "strike", "years")}
CASES = [
    (kernel("blur"), blur, {"photo": uniform(7, 9, 3), "radius": 2}),
    (kernel("blur"), blur, {"photo": uniform(1, 2, 3), "radius": 3}),
    (kernel("nbody"), nbody, {"stars": uniform(40, 4), "softening": 0.1}),
    (kernel("heat"), heat, {"plate": uniform(7, 9), "steps": 12}),
    (kernel("black_scholes"), black_scholes, OPTIONS | {"rate": 0.02, "volatility": 0.3}),
    (LAYER, layer, {"x": uniform(9, 4), "w": uniform(4, 5), "b": uniform(5), "pick": np.arange(9) % 4}),
    (PRODUCT, product, {"a": uniform(6, 4), "b": uniform(4, 5), "v": uniform(5)}),
]  # fmt: skip


@pytest.mark.parametrize(
    ("source", "twin", "arguments"), CASES, ids=[it[1].__name__ for it in CASES]
)
def test_against_jax(source, twin, arguments, tier, jnp):
    results, pullback = gpuvm.compile(source, tier=tier).vjp(**arguments)
    cotangents = {
        name: np.cos(np.arange(it.size) + 1.0).reshape(it.shape) for name, it in results.items()
    }
    floats = {name: it for name, it in arguments.items() if np.asarray(it).dtype.kind == "f"}
    jax = module("jax")
    expected = jax.jit(
        lambda: jax.vjp(lambda it: twin(jnp, **arguments | it), floats)[1](cotangents)[0]
    )()
    found = pullback(**cotangents)
    assert found.keys() == expected.keys()
    for name, gradient in found.items():
        np.testing.assert_allclose(gradient, expected[name], atol=1e-4 * abs(expected[name]).max())
    for name, gradient in gpuvm.compile(source, tier="cpu").vjp(**arguments)[1](cotangents).items():
        assert_same(found[name], gradient)


SQUARES = """in x: f32[n]; in count: i32[n]; param k = 2.0; inout v: f32[n]; out loss: f32; out many: i32
parallel i in 0..n { loss += k * x[i] ** 2; v[i] *= v[i] * x[i]; many += count[i] }"""


def test_arguments_and_cotangents(writable_library):
    put, script = writable_library.put, gpuvm.compile(SQUARES)
    x, v = put(np.float32([1, 2])), put(np.float32([3, 4]))
    results, pullback = script.vjp(x=x, v=v, count=[1, 1])
    assert results["v"] is v
    assert_same(v, [9, 32], np.float32)
    gradients = pullback(loss=1.0)
    assert list(gradients) == ["x", "k", "v"]
    assert isinstance(gradients["x"], writable_library.result)
    assert_same(gradients["x"], [4, 8], np.float32)
    assert_same(gradients["k"], 5, np.float32)
    assert_same(gradients["v"], [0, 0], np.float32)
    # It is the derivative at the values that `v` had before the call.
    assert_same(pullback({"v": [1, 10]})["v"], [6, 160], np.float32)
    assert list(script.vjp(x=x, v=v, count=[1, 1], wrt=["k"])[1](loss=1.0)) == ["k"]


def test_a_later_change_to_an_argument_does_not_matter():
    x = np.float32([1, 2])
    _, pullback = gpuvm.compile(SQUARES).vjp({"x": x, "count": [1, 1]}, v=np.ones(2))
    x[:] = 0
    assert_same(pullback(loss=1.0)["x"], [4, 8], np.float32)


def test_mistakes():
    script, arguments = gpuvm.compile(SQUARES), {"x": [1, 2], "count": [1, 1], "v": np.ones(2)}
    for wrt in (["count"], ["loss"], ["z"], [1]):
        with pytest.raises(gpuvm.InputError, match="no float input or param|list of names"):
            script.vjp(**arguments, wrt=wrt)
    _, pullback = script.vjp(**arguments)
    for cotangents, why in [
        ({}, "at least one result"),
        ({"many": 1}, "no float result `many`"),
        ({"v": [1, 2, 3]}, "cotangent of v"),
        ({"loss": [1.0]}, "cotangent of loss"),
    ]:
        with pytest.raises(gpuvm.InputError, match=why):
            pullback(**cotangents)


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("parallel i in 0..n { kept.push(x[i]) }", "`push`"),
        ("parallel i in 0..n { y += f32_from_bits(to_bits(x[i]) >> 1) }", "from the bits"),
        ("parallel i in 0..n { y += x[i] * atomic_add(next, 1) }", "old value"),
        (
            "var a: i32[n]; parallel i in 0..n { a[i] = atomic_add(next, 1) }; y = x[a[0]]",
            "old value",
        ),
        (
            "var t: u32; parallel i in 0..n { atomic_exchange(t, to_bits(x[i])) }; y = f32_from_bits(t)",
            "from the bits",
        ),
    ],
)
def test_what_cannot_be_differentiated_is_an_error_at_its_line(code, why):
    head = "in x: f32[n]; out y: f32; var kept: f32[..n]; out next: i32"
    script = gpuvm.compile(f"{head}\n{code}\nfor j in 0..len(kept) {{ y += kept[j] }}")
    with pytest.raises(gpuvm.CompileError, match=re.escape(why)) as caught:
        script.vjp(x=[1, 2])[1](y=1.0)
    assert caught.value.diagnostics[0].line == 2


def test_structs_lists_bodies_trees_and_pickles(tier):
    source = """struct Ball { at: vec2, turn: mat2, bounces: i32 }
        in balls: Ball[n]; in code: i16[size]; in c: f32[2]
        extern fn f[m](x: f32, c: f32[2]) -> f32
        primitives P = [+, *]
        out moved: Ball[n]; out y: f32[m]; out far: f32[..n]; out tree: f32
        var hits: i32[..n]
        parallel i in 0..n {
            moved[i].at = balls[i].turn @ balls[i].at
            if balls[i].at.x > 1 { hits.push(i) }
        }
        for j in 0..len(hits) { far.push(balls[hits[j]].at.y ** 2) }
        parallel k in 0..m, i in 0..n { y[k] += try f[k](balls[i].at.x, c) else 0 }
        parallel i in 0..n { tree += interpret(P, code, c) }"""
    script = pickle.loads(pickle.dumps(gpuvm.compile(source, tier=tier)))
    balls = {"at": [[1, 2], [3, 4]], "turn": [np.eye(2), 2 * np.eye(2)], "bounces": [0, 0]}
    bodies = ["c0 * x", "{ var s = 1.0; for j in 0..3 { s *= c[1] }; assert(x < 2); return s }"]
    _, pullback = script.vjp(balls=balls, code=[1, 2, 3], c=[5, 6], f=bodies)
    moved = pullback({"moved.at": [[1, 0], [0, 1]]})["balls"]
    assert moved["at"].tolist() == [[1, 0], [0, 2]]
    assert moved["turn"].tolist() == [[[1, 2], [0, 0]], [[0, 0], [3, 4]]]
    assert pullback(far=[1.0])["balls"]["at"].tolist() == [[0, 0], [0, 8]]
    with pytest.raises(gpuvm.Error, match="as long as that list"):
        pullback(far=[1.0, 1.0])
    assert pullback(y=[1, 1])["c"].tolist() == [4, 108]
    assert pullback(tree=1.0)["c"].tolist() == [12, 10]


def test_ties_share_evenly_and_stores_of_one_value_count_once(tier):
    source = """in x: f32[n]; param k: f32; out most: f32; out y: f32[2]
        parallel i in 0..n { most max= x[i]; y[i32(x[i]) % 2] = k }"""
    _, pullback = gpuvm.compile(source, tier=tier).vjp(x=[3, 1, 3, 3, 3], k=1)
    gradients = pullback(most=1.0, y=[10, 100])
    assert (gradients["x"].tolist(), gradients["k"]) == ([0.25, 0, 0.25, 0.25, 0.25], 100)


@pytest.mark.parametrize("target", ["most[0]", "most[i32(x[0]) - 3]"], ids=["reduced", "atomic"])
def test_a_nan_is_the_extreme(target, tier):
    source = f"in x: f32[n]; inout most: f32[1]; parallel i in 0..n {{ {target} max= x[i] }}"
    script, nan = gpuvm.compile(source, tier=tier), np.nan
    for x, most, by_x, by_most in [
        ([3, nan, 5, nan], 9, [0, 0.5, 0, 0.5], 0),
        ([3, nan], nan, [0, 0.5], 0.5),
        ([3, 4], nan, [0, 0], 1),
    ]:
        gradients = script.vjp(x=x, most=np.float32([most]))[1](most=[1])
        assert (gradients["x"].tolist(), gradients["most"][0]) == (by_x, by_most)


# Each is linear, and gives `y` from `x: f64[n]`, where `n` is 40.
LINEAR = {
    "the last of several stores": "parallel i in 0..n { for j in 0..i { y[i] = x[j] } }",
    "a private array at the top level": """fn f(a: f64) -> f64 {
        var t: f64[2]
        var s: f64
        for j in 0..n { s += t[j % 2]; t[(j + 1) % 2] = a }
        return s
    }
    y[0] = f(x[0])""",
    "a convolution": "parallel i in 0..n - 3, k in 0..3 { y[i] += (k + 1) * x[i + 2 - k] }",
    "three counters": "parallel i in 0..9, j in 1..4, k in -2..=2 { y[i] += j * x[9 + 3 * i - 2 * j + k] }",
    "pooling": "parallel i in 0..n // 4 { for j in 0..n // 10 { y[i] += j * x[4 * i + j] } }",
    "lags": "parallel i in 0..4 { for j in 0..n - 4 { y[i] += j * x[j + i] } }",
    "lags that wrap": "parallel i in 0..4 { for j in 0..n { y[i] += j * x[(j + i) % n] } }",
    "clamped lags": "parallel i in 1..4 { for j in 0..n { y[i] += j * x[clamp(2 * j - 9 + i, 0, n - 1)] } }",
    "windows": "parallel i in 2..n - 2 { for j in i - 2..i + 2 { y[i] += j * x[j] } }",
    "a few elements": "parallel i in 0..n { for j in 5..n // 4 { y[i] += i * x[j] } }",
    "a far clamp": "parallel i in 0..n { y[i] = x[clamp(i - far, 0, n - 1)] }",
    "a far wrap": "parallel i in 0..n { y[i] = x[(i - far) % n] }",
    "a history": """var h: f64[n // 4, n]
    parallel i in 0..n { h[0, i] = x[i] }
    for pass in 0..2 { for t in 0..n // 4 {
        parallel i in 0..n { if t + 1 < n // 4 { h[t + 1, i] += h[t, (i + 1) % n] - h[t, i] } }
        h[t, 0] *= 2
    } }
    parallel i in 0..n { y[i] = h[n // 4 - 1, i] + h[3, i] }""",
}


@pytest.mark.parametrize("name", LINEAR)
def test_the_pullback_of_a_linear_script_is_its_transpose(name, tier):
    source = f"in x: f64[n]; out y: f64[n]; param far = 2147483647\n{LINEAR[name]}"
    plain, cotangent = gpuvm.compile(source, tier="cpu"), np.arange(1.0, 41) ** 2
    expected = [plain(x=unit)["y"] @ cotangent for unit in np.eye(40)]
    _, pullback = gpuvm.compile(source, tier=tier).vjp(x=np.ones(40))
    assert pullback(y=cotangent)["x"].tolist() == expected


def test_an_index_that_overflows_is_refused():
    source = (
        "in x: f32[n]; out y: f32[n]; param k: i32\nparallel i in 0..n { y[i] = x[(i + k) % n] }"
    )
    _, pullback = gpuvm.compile(source).vjp(x=np.ones(5), k=2**31 - 2)
    with pytest.raises(gpuvm.Error, match="must not overflow"):
        pullback(y=np.ones(5))


def test_a_history_is_not_copied_for_each_step(tier):
    source = """in w: f64[d, d]; in x: f64[b, steps, d]; out h: f64[b, steps + 1, d]
        for t in 0..steps { parallel k in 0..b, i in 0..d {
            var sum = x[k, t, i]
            for j in 0..d { sum += w[i, j] * h[k, t, j] }
            h[k, t + 1, i] = tanh(sum)
        } }"""
    w, x = uniform(4, 4) / 8, uniform(2, 100, 4)
    results, pullback = gpuvm.compile(source, tier=tier).vjp(w=w, x=x)
    h, adjoint, expected = results["h"], np.zeros((2, 4)), np.zeros_like(x)
    for t in reversed(range(100)):
        expected[:, t] = (adjoint + 1) * (1 - h[:, t + 1] ** 2)
        adjoint = expected[:, t] @ w
    np.testing.assert_allclose(pullback(h=np.ones_like(h))["x"], expected, rtol=1e-12)
    # Two checkpoints, a snapshot and the owners would not fit beside the five arrays that it needs.
    tight = gpuvm.compile(source, tier="cpu", memory=6 * h.nbytes)
    np.testing.assert_allclose(tight.vjp(w=w, x=x)[1](h=np.ones_like(h))["x"], expected, rtol=1e-12)


def test_checkpoints_keep_to_the_budget(tier):
    source = """inout u: f64[n]; param steps: i32
        for step in 0..steps { parallel i in 0..n { u[i] = u[i] * (1 - u[i] / 1000) } }"""
    u, steps = uniform(1000), 100
    slope, value = np.ones_like(u), u.copy()
    for _ in range(steps):
        slope, value = slope * (1 - value / 500), value * (1 - value / 1000)
    found = []
    # All the steps would take 100 arrays, and the square root 15.
    for arrays in (None, 8):
        script = gpuvm.compile(source, tier=tier, memory=arrays and arrays * u.nbytes)
        found.append(script.vjp(u=u.copy(), steps=steps)[1](u=np.ones_like(u))["u"])
    np.testing.assert_allclose(found[0], slope, rtol=1e-12)
    assert_same(*found)


@pytest.fixture(params=["cpu", "cuda"])
def tensor(request):
    torch = module("torch")
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return lambda values: torch.tensor(
        values, dtype=torch.float64, device=request.param, requires_grad=True
    )


def test_torch_gradcheck(tensor):
    source = """struct Spring { rest: f64, stiffness: f64 }
        in springs: Spring[n]; inout x: f64[n]; param k: f64; out loss: f64; out steps: i32
        var next: f64[n]
        while steps < 3 {
            parallel i in 0..n {
                next[i] = x[i] + k * springs[i].stiffness * sin(x[(i + 1) % n] - x[i] - springs[i].rest)
            }
            swap(x, next)
            steps += 1
        }
        parallel i in 0..n { loss += x[i] ** 2 }"""
    step = gpuvm.torch.function(gpuvm.compile(source))

    def call(x, k, rest):
        results = step(x=x, k=k, springs={"rest": rest, "stiffness": [1, 2, 3, 4]})
        assert results["steps"] == 3
        return results["loss"], results["x"]

    assert module("torch").autograd.gradcheck(
        call, (tensor(uniform(4)), tensor(0.3), tensor(uniform(4)))
    )


def test_torch_follows_results_that_take_after_another_library(tensor, library):
    source = """in w: f32[n]; in x: f32[n]; inout v: f32[n]; out y: f32[n]; out loss: f32
        parallel i in 0..n { v[i] += x[i] ** 2; y[i] = w[i] * x[i]; loss += x[i] }"""
    step = pickle.loads(pickle.dumps(gpuvm.torch.function(gpuvm.compile(source))))
    x, v = tensor([1, 2]), np.zeros(2, np.float32)
    results = step(w=library.put(np.float32([10, 20])), x=x, v=v)
    sum(it.sum().cpu() for it in results.values()).backward()
    assert x.grad.tolist() == [13, 25]
    assert not v.any()


def test_torch_is_right_or_raises(tensor):
    torch = module("torch")
    source = """inout x: f64[n]; param k: f64[2]
        parallel i in 0..n { x[i] = k[0] * x[i] ** 3 + k[1] }"""
    step, k = gpuvm.torch.function(gpuvm.compile(source)), tensor(2)
    fixed = tensor([1, 2]).detach()
    for _ in range(2):
        loss = step(x=fixed, k=(k, 0.5))["x"].sum()
        (slope,) = torch.autograd.grad(loss, k, create_graph=True)
        assert slope == 9
    with pytest.raises(RuntimeError, match="cannot be differentiated again"):
        (k + slope).backward()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        step(x=torch.autograd.forward_ad.make_dual(fixed, fixed), k=[1, 1])


def test_the_example_recovers_a_simulation(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "python/examples")
    errors = module("recover_dye").recover(side=8, iterations=40)
    assert max(errors.values()) < 2e-3


def test_torch_notices_a_change_in_place(tensor):
    script, x = gpuvm.compile(SQUARES), tensor([1, 2]).detach()
    _, pullback = script.vjp(x=x, v=x.clone(), count=[1, 1])
    script(x=[2, 2], v=x, count=[1, 1])
    with pytest.raises(gpuvm.InputError, match="`x` has been changed"):
        pullback(loss=1.0)
