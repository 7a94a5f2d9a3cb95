"""The types and values of formulas, against NumPy 2's."""

import itertools
import random

import numpy as np
import pytest
from conftest import assert_same

import gpuvm

pytestmark = pytest.mark.skipif(np.__version__ < "2.1", reason="NumPy 2 is the reference")

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8"]
RNG = np.random.default_rng(7)
ARRAYS = {it: RNG.integers(1, 4, 16).astype(it) for it in INTEGERS} | {
    "f": (RNG.integers(1, 30, 16) / 10).astype("f4"),
    "g": (RNG.integers(1, 30, 16) / 10).astype("f4"),
    "d": RNG.integers(1, 30, 16) / 10,
}
NUMBERS = {
    "k": 0.1,
    "n": 3,
    "single": np.float32(0.3),
    "double": np.float64(0.3),
    "short": np.int16(2),
    "long": np.int64(2),
    "cell": np.array(0.7),
    "byte": np.array(2, "u1"),
}
OPERANDS = ARRAYS | NUMBERS
FLOATS = ["f", "g", "f", "g", "d", "k", "single", "double", "cell", "0.1", "0.3", "1e-3", "pi"]


def without_halves(function):
    """There is no float16 arithmetic, so where NumPy would take that for bytes, gpuvm takes f32."""

    def call(*args):
        is_half = function(*args).dtype == np.float16
        return function(*args, dtype=np.float32) if is_half else function(*args)

    return call


NAMESPACE = {
    "pi": np.pi,
    "where": np.where,
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "floor": np.floor,
    "clip": np.clip,
    "xor": np.bitwise_xor,
    "sqrt": without_halves(np.sqrt),
    "copysign": without_halves(np.copysign),
}


def numpy_value(text, operands=OPERANDS):
    with np.errstate(all="ignore"):
        value = np.asarray(eval(text, NAMESPACE, operands))
    return value.astype(np.int64) if value.dtype.kind in "iu" and value.dtype != "u8" else value


def integer(rng):
    """Too small to wrap in NumPy."""
    a, b = rng.choice(INTEGERS), rng.choice([*INTEGERS, "n", "short", "long", "byte", "2"])
    return rng.choice([a, b, f"({a} + {b})", f"({a} * {b})", f"max({a}, {b})", f"({a} // {b})"])


def real(rng, depth):
    """Only operations that IEEE 754 rounds in one way. A function's first argument is an array."""
    if depth == 0:
        return rng.choice(FLOATS)
    a, b = real(rng, depth - 1), rng.choice([real(rng, rng.randrange(depth)), integer(rng)])
    array = f"({rng.choice('fgd')} * {a})"
    a, b = rng.sample([a, b], 2)
    return rng.choice(
        [
            f"({a} {rng.choice('+-*')} {b})",
            f"({b} / {rng.choice(list(OPERANDS))})",
            f"({integer(rng)} / {integer(rng)})",
            f"sqrt({rng.choice([f'abs({array})', rng.choice(INTEGERS)])})",
            f"{rng.choice(['min', 'max'])}({array}, {b})",
            f"where({condition(rng, depth - 1)}, {a}, {b})",
            f"(({condition(rng, depth - 1)}) * {array})",
            f"(-{array}) ** 2",
        ]
    )


def condition(rng, depth):
    left, right = rng.choice(list(ARRAYS)), real(rng, depth)
    return f"{left} {rng.choice(['==', '!=', '<', '<=', '>', '>='])} {right}"


@pytest.mark.parametrize("seed", range(4))
def test_generated_formulas_have_numpy_s_types_and_bits(tier, seed):
    rng = random.Random(seed)
    for _ in range(200 if tier == "cpu" else 25):
        depth = rng.randrange(1, 4)
        both = f"({condition(rng, 0)}) & ({condition(rng, depth)})"
        text = rng.choice([real(rng, depth), real(rng, depth), both])
        got, expected = gpuvm.eval(text, OPERANDS, tier=tier), numpy_value(text)
        np.testing.assert_array_equal(got, expected, text, strict=True)


@pytest.mark.parametrize(
    "form", ["{} * {}", "{} / {}", "{} <= {}", "copysign({}, {})", "min({}, {})"]
)
def test_every_pair_of_types(form):
    for a, b in itertools.product(ARRAYS, [*OPERANDS, "2", "0.1"]):
        text = form.format(a, b)
        np.testing.assert_array_equal(
            gpuvm.eval(text, OPERANDS), numpy_value(text), text, strict=True
        )


def test_both_forms_of_choice_promote_alike():
    for a, b in itertools.product(["f", "u1", "i4", "k", "2"], ["g", "d", "i2", "n", "0.1"]):
        # A division of integers can trap, so this `if` must branch.
        text = f"f * if g > 1 {{ {a} * (2 // 2) }} else {{ {b} * (n // n) }}"
        assert_same(gpuvm.eval(text, OPERANDS), numpy_value(f"f * where(g > 1, {a}, {b})"))


def test_a_float32_equals_its_literal_whatever_else_is_read():
    operands = {"p": np.float32([0.1, 0.2]), "k": np.array([1, 1]), "d": np.ones(2), "q": 0.1}
    for text in ["(p == 0.1) & (k > 0)", "(p == q) & (d > 0)", "p * k < 0.2", "p == 0.3 - 0.2"]:
        assert_same(gpuvm.eval(text, operands), numpy_value(text, operands))


def test_float16_is_computed_as_float32_and_compared_as_itself():
    halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    for number in [0.1, -0.3, 1e-5, 2049, 2051, 65519.0, 1e-9, 0, float("inf")]:
        for text in ["h == k", "k < h", "abs(h) <= k", f"h >= {number}"]:
            with np.errstate(all="ignore"):
                expected = eval(text, {"inf": np.inf}, {"h": halves, "k": number})
            assert_same(gpuvm.eval(text, {"h": halves, "k": number}), expected)
    operands = OPERANDS | {"h": ARRAYS["f"].astype("f2")}
    widened = OPERANDS | {"h": operands["h"].astype("f4")}
    for other in OPERANDS:
        assert_same(gpuvm.eval(f"h * {other}", operands), numpy_value(f"h * {other}", widened))


@pytest.mark.parametrize("dtype", [*INTEGERS, "u8"])
@pytest.mark.parametrize(
    "text",
    ["~m", "~m & k", "~m == 127", "~m >> 4", "~(m & 15)", "~(m | k)", "~~m", "m & ~k", "~m * 0.5"]
    + ["~(m >> 1)", "xor(~m, k)", "~where(m > 3, m, k)", "~max(m, 3)", "~t[1]", "~s", "m & -m"]
    + ["(m << 4) & 0x7F", "(k << 3) | 1", "~(m & n)"],
)
def test_bitwise_operators_work_at_the_array_s_width(dtype, text):
    most = np.iinfo(dtype).max
    m, k = np.array([0, 15, most // 2, most], dtype), np.array([1, 2, 3, 4], dtype)
    operands = {"m": m, "k": k, "t": m, "s": m[1], "n": 7}
    assert_same(gpuvm.eval(text, operands), numpy_value(text, operands))


def test_bits_of_mixed_types_and_bools():
    operands = {"m": np.uint8([0, 200]), "w": np.uint16([1, 999]), "on": np.array([True, False])}
    operands |= {"big": np.uint64([2**63 + 1, 5]), "n": 1}
    for text in [
        "~(m | w)",
        "~m & w",
        "~on",
        "~(m > 0)",
        "big + m",
        "big - n",
        "big > m",
        "on * m",
    ]:
        assert_same(gpuvm.eval(text, operands), numpy_value(text, operands))
    assert_same(gpuvm.eval("~i64(m)", operands), [-1, -201])
    assert_same(gpuvm.eval("if on { let v = m; ~v } else { 0 }", operands), [255, 0])


def test_integer_arithmetic_does_not_wrap_at_the_array_s_width():
    m = {"m": np.uint8([1, 200]), "k": np.uint8([2, 40])}
    for text, expected in [
        ("m + m", [2, 400]),
        ("-m", [-1, -200]),
        ("(m << 16) | (m << 8) | m", [0x010101, 0xC8C8C8]),
        ("1 << k", [4, 2**40]),
        ("i64(m) << 1", [2, 400]),
    ]:
        assert_same(gpuvm.eval(text, m), expected)
    for text in ["m << 1", "(m << 4) | (m >> 4)", "m << k"]:
        with pytest.raises(gpuvm.Trap, match=r"bits of 200 out of a `u8`.*i64\(a\).*& 0xFF"):
            gpuvm.eval(text, m)


def test_uint64_and_int64_do_not_meet_in_a_float():
    operands = {"u": np.uint64([2**63 + 1]), "i": np.int64([1]), "n": -1}
    for text in [
        "u + i",
        "u == i",
        "where(i > 0, u, i)",
        "if i > 0 { u // u } else { i }",
        "u + n",
    ]:
        with pytest.raises(gpuvm.Error, match="u64"):
            gpuvm.eval(text, operands)
