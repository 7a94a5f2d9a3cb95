#!/usr/bin/env python3
"""Derives the maths library's constants and writes vm-kernel/src/math/coefficients.rs.
Writes the polynomials of the formulas' special functions too, to asm/src/script/prelude.

Needs mpmath and rustfmt. Prints what each polynomial adds to its function's relative error,
in units of 2^-precision, which are between a half and a whole ulp.
"""

import struct
import subprocess
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpmath import mp  # type: ignore[import-untyped]

mp.dps = 100
Real = Any  # mpmath's numbers have no static type.
Curve = Callable[[Real], Real]

OUTPUT = Path(__file__).parent.parent / "vm-kernel/src/math/coefficients.rs"
PRELUDE = Path(__file__).parent.parent / "asm/src/script/prelude/polynomials.gs"
PRECISION = {"f32": 24, "f64": 53}
# A GPU instruction has room for the upper half of an f64. Any other constant takes two more
# instructions to load.
IMMEDIATE_PRECISION = 21
NODES = 240
REWEIGHTINGS = 16


@dataclass
class Polynomial:
    """An approximation of `target` on `low..high`, whose error counts `weight` times."""

    name: str
    doc: str
    terms: int
    low: Real
    high: Real
    target: Curve
    weight: Curve


def of_root(curve: Curve) -> Curve:
    """`curve(r)` as a function of `r * r`."""
    return lambda square: curve(mp.sqrt(square))


def odd(name: str, function: Curve, terms: int, reach: Real) -> Polynomial:
    """The `P` of `function(r) = r + r^3 P(r^2)`, for `r` up to `reach`."""
    return Polynomial(
        name.upper(),
        f"`{name}(r) = r + r^3 P(r^2)`, for `|r| <= {mp.nstr(reach, 3)}`.",
        terms,
        0,
        reach**2,
        of_root(lambda r: (function(r) - r) / r**3),
        of_root(lambda r: r**3 / function(r)),
    )


def polynomials(kind: str) -> list[Polynomial]:
    def pick(single: float, double: float) -> Any:
        return single if kind == "f32" else double

    unit = mp.mpf(2) ** -PRECISION[kind]
    # A reduction may round a near tie the wrong way, which leaves a little more than half a step.
    half_ln2 = mp.ln2 / 2 * 1.001
    quarter_turn = mp.pi / 2 * pick(1.004, 1.001)
    low, high = mp.mpf(181) / 256 - 1, mp.mpf(181) / 128 - 1

    def lowered_sin(r: Real) -> Real:
        """Keeps rounding errors from lifting the peak above 1. In `f64` a select does that."""
        return mp.sin(r) - pick(0.2, 0) * unit * (r / (mp.pi / 2)) ** 9

    return [
        Polynomial(
            "EXP",
            "`exp(r) = 1 + r + r^2 P(r)`, for `|r| <= ln(2) / 2`.",
            pick(5, 10),
            -half_ln2,
            half_ln2,
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: r**2 / mp.exp(r),
        ),
        Polynomial(
            "EXP2",
            "`2^r = 1 + r P(r)`, for `|r| <= 1 / 2`.",
            pick(6, 11),
            -0.5,
            0.5,
            lambda r: (2**r - 1) / r,
            lambda r: r / 2**r,
        ),
        Polynomial(
            "ERF",
            "`erf(x) = 1 - exp(-x - x P(x))`, from 0 to where it rounds to 1.",
            pick(8, 24),
            0,
            pick(4, 6),
            lambda x: -mp.log(mp.erfc(x)) / x - 1,
            # The floor keeps a hold on the far end, so that the result does reach 1.
            lambda x: x * (mp.erfc(x) / mp.erf(x) + 4 * unit),
        ),
        odd("sinh", mp.sinh, pick(2, 5), half_ln2),
        Polynomial(
            "COSH",
            "`cosh(r) = 1 + r^2 P(r^2)`, for `|r| <= ln(2) / 2`.",
            pick(3, 5),
            0,
            half_ln2**2,
            of_root(lambda r: (mp.cosh(r) - 1) / r**2),
            of_root(lambda r: r**2 / mp.cosh(r)),
        ),
        Polynomial(
            "LOG",
            "`ln(1 + f) = f + f^2 P(f)`, for `1 + f` from 181/256 to 181/128.",
            pick(9, 20),
            low,
            high,
            lambda f: (mp.log1p(f) - f) / f**2,
            lambda f: f**2 / mp.log1p(f),
        ),
        Polynomial(
            "POW_LOG",
            "`ln((2 + u) / (2 - u)) = u + u^3 P(u^2)` over that range, to eight more bits.",
            pick(4, 8),
            0,
            (2 * low / (2 + low)) ** 2,
            of_root(lambda u: (2 * mp.atanh(u / 2) - u) / u**3),
            # `pow` multiplies this error by up to the logarithm of the greatest float.
            lambda square: square * pick(89, 710),
        ),
        Polynomial(
            "INVERSE_CBRT",
            "`1 / cbrt(1 + f) = P(f)` over that range, as a first guess.",
            pick(5, 4),
            low,
            high,
            lambda f: 1 / mp.cbrt(1 + f),
            lambda f: mp.cbrt(1 + f),
        ),
        odd("sin", lowered_sin, pick(4, 8), quarter_turn),
        odd("tan", mp.tan, pick(6, 14), mp.pi / 4 * pick(1.008, 1.002)),
        odd("asin", mp.asin, pick(5, 12), mp.mpf(0.5)),
        odd("atan", mp.atan, pick(8, 20), mp.mpf(1)),
    ]


def prelude_polynomials(kind: str) -> list[Polynomial]:
    def scaled_erfc(q: Real) -> Real:
        x = 3 * (1 + q) / (1 - q)
        return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1

    def stirling(u: Real) -> Real:
        z = 1 / u - 0.5
        return mp.gamma(z) * mp.exp(z) / z ** (z - 0.5)

    is_single = kind == "f32"
    low, high = (mp.mpf(x - 3) / (x + 3) for x in (0.25, 11 if is_single else 28))
    return [
        Polynomial(
            "erfc",
            "`(1 + 2x) exp(x^2) erfc(x) = 1 + P((x - 3) / (x + 3))`, from 1/4 until it underflows.",
            10 if is_single else 22,
            low,
            high,
            scaled_erfc,
            lambda q: 1 / (1 + scaled_erfc(q)),
        ),
        Polynomial(
            "stirling",
            "`gamma(z) = z^(z - 1/2) exp(-z) P(1 / (z + 1/2))`, from 1 up.",
            7 if is_single else 18,
            mp.mpf(0),
            mp.mpf(2) / 3,
            stirling,
            lambda u: 1 / stirling(u),
        ),
    ]


class Fit:
    """Least squares, under weights that make it nearly minimax (Lawson's method)."""

    def __init__(self, polynomial: Polynomial) -> None:
        self.terms = polynomial.terms
        middle = (polynomial.high + polynomial.low) / 2
        radius = (polynomial.high - polynomial.low) / 2
        nodes = [middle + radius * mp.cospi(mp.mpf(i + 0.5) / NODES) for i in range(NODES)]
        self.targets = [polynomial.target(x) for x in nodes]
        self.weights = [abs(polynomial.weight(x)) for x in nodes]
        self.powers = [[x**n for x in nodes] for n in range(2 * self.terms - 1)]

        self.emphasise([weight**2 for weight in self.weights])
        for _ in range(REWEIGHTINGS):
            errors = self.errors(self.solve({}))
            worst = max(errors)
            self.emphasise([old * (new / worst + 0.1) for old, new in zip(self.emphasis, errors)])

    def emphasise(self, emphasis: list[Real]) -> None:
        self.emphasis = emphasis
        self.moments = [mp.fdot(emphasis, power) for power in self.powers]
        pulls = [e * target for e, target in zip(emphasis, self.targets)]
        self.pulls = [mp.fdot(pulls, power) for power in self.powers[: self.terms]]

    def errors(self, coefficients: list[Real]) -> list[Real]:
        values = (mp.fdot(coefficients, row) for row in zip(*self.powers[: self.terms]))
        return [w * abs(v - t) for w, v, t in zip(self.weights, values, self.targets)]

    def solve(self, fixed: dict[int, Real]) -> list[Real]:
        """The best coefficients, given those of some degrees."""
        free = [i for i in range(self.terms) if i not in fixed]
        gram = [[self.moments[i + j] for j in free] for i in free]
        right = [
            self.pulls[i] - sum(c * self.moments[i + j] for j, c in fixed.items()) for i in free
        ]
        found = fixed | dict(zip(free, mp.lu_solve(gram, right)))
        return [found[i] for i in range(self.terms)]

    def rounded(self, precision: int, short: int) -> list[Real]:
        """Rounds each coefficient in turn, and solves for the rest again to make up for it.
        The `short` highest ones go first, and keep only `IMMEDIATE_PRECISION` bits."""
        long = self.terms - short
        fixed: dict[int, Real] = {}
        for i in [*range(long, self.terms), *range(long)]:
            bits = precision if i < long else IMMEDIATE_PRECISION
            fixed[i] = mp.fadd(self.solve(fixed)[i], 0, prec=bits)
        return [fixed[i] for i in range(self.terms)]


def coefficients(polynomial: Polynomial, kind: str) -> list[Real]:
    """Coefficients that the type can hold, lowest first. In `f64`, as many as can be are short."""
    fit, precision = Fit(polynomial), PRECISION[kind]

    def error(short: int) -> Real:
        return max(fit.errors(fit.rounded(precision, short))) * 2**precision

    short = 0
    if kind == "f64":
        allowed = error(0) * 1.1 + 0.1
        short = bisect(range(1, fit.terms + 1), allowed, key=error)
    worst = mp.nstr(error(short), 3)
    print(f"{kind} {polynomial.name}: {fit.terms} terms, {short} short, error {worst}")
    return fit.rounded(precision, short)


def pieces(value: Real, count: int, kind: str, rounding: str = "n") -> list[Real]:
    """Floats that sum to `value`, greatest first."""
    found: list[Real] = []
    for _ in range(count):
        found.append(mp.fsub(value, sum(found), prec=PRECISION[kind], rounding=rounding))
    return found


def literal(value: Real, kind: str) -> str:
    """The shortest decimal that reads back as `value`."""
    code = "f" if kind == "f32" else "d"
    texts = (f"{float(value):.{digits}e}" for digits in range(17))
    exact = struct.pack(code, float(value))
    return repr(float(next(text for text in texts if struct.pack(code, float(text)) == exact)))


def constants(kind: str) -> list[tuple[str, str, str, str]]:
    """The name, description, Rust type and value of each of a type's constants."""

    def array(values: list[Real]) -> str:
        return "[" + ", ".join(literal(value, kind) for value in values) + "]"

    splits = [
        ("LN_2", "`ln(2)`, as a sum.", pieces(mp.ln2, 2, kind)),
        ("LOG2_E", "`log2(e)`, as a sum.", pieces(1 / mp.ln2, 2, kind)),
        ("LOG10_E", "`log10(e)`, as a sum.", pieces(1 / mp.ln10, 2, kind)),
        ("LOG10_2", "`log10(2)`, as a sum.", pieces(mp.log10(2), 2, kind)),
        ("HALF_PI", "`pi / 2`, as 1.5 and the rest.", [1.5, *pieces(mp.pi / 2 - 1.5, 1, kind)]),
        ("PI", "`pi`, as a sum of positive terms.", pieces(mp.pi, 3, kind, rounding="d")),
    ]
    return [(name, doc, f"[Self; {len(v)}]", array(v)) for name, doc, v in splits] + [
        (p.name, p.doc, "&[Self]", "&" + array(coefficients(p, kind))) for p in polynomials(kind)
    ]


def inverse_pi_words(count: int) -> list[int]:
    """The bits of `1 / pi`, after a word of zeros."""
    with mp.workprec(64 * count + 64):
        bits = int(mp.ldexp(1 / mp.pi, 64 * (count - 1)))
    return [(bits >> 64 * place) % 2**64 for place in reversed(range(count))]


def write_prelude() -> None:
    lines = ["# Written by `scripts/fit-maths.py`: change that, not this.", ""]
    for kind in PRECISION:
        for polynomial in prelude_polynomials(kind):
            highest, *rest = (literal(it, kind) for it in coefficients(polynomial, kind)[::-1])
            lines += [
                f"# {polynomial.doc}",
                f"fn _{polynomial.name}_{kind}(t: {kind}) -> {kind} {{",
            ]
            lines += [f"    var p: {kind} = {highest}"]
            lines += [f"    p = fma(p, t, {coefficient})" for coefficient in rest]
            lines += ["    return p", "}", ""]
    PRELUDE.write_text("\n".join(lines))


def main() -> None:
    write_prelude()
    tables = {kind: constants(kind) for kind in PRECISION}
    words = inverse_pi_words(20)
    lines = [
        "//! Written by `scripts/fit-maths.py`: change that, not this.",
        "#![allow(clippy::approx_constant)]",
        "",
        "/// Constants in pieces, greatest first, and polynomials `P`, lowest coefficient first.",
        "pub trait Coefficients: Sized + 'static {",
    ]
    for name, doc, rust_type, _ in tables["f32"]:
        lines += [f"/// {doc}", f"const {name}: {rust_type};"]
    lines += ["}", ""]
    for kind, table in tables.items():
        lines += [f"impl Coefficients for {kind} {{"]
        lines += [f"const {name}: {rust_type} = {value};" for name, _, rust_type, value in table]
        lines += ["}", ""]
    lines += [
        "/// `1 / pi` in binary. The point stands after the first word.",
        f"pub static INVERSE_PI: [u64; {len(words)}] = [",
        ", ".join(f"{word:#018x}" for word in words),
        "];",
    ]
    OUTPUT.write_text("\n".join(lines) + "\n")
    layout = "short_array_element_width_threshold=30"
    subprocess.run(["rustfmt", "--config", layout, OUTPUT], check=True)


if __name__ == "__main__":
    main()
