"""A formula as text, and as a SymPy expression."""

import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from .._native import spelled
from ._formula import Base, Call, Factors, Input, Number, Pi, Sum, Term

_COMPARISONS = {"<", "<=", ">", ">=", "==", "!="}

# The built-ins that SymPy lacks, or has under another name.
_IN_SYMPY = {
    **{it: f"Piecewise((1, Rel(a, b, {it!r})), (0, True))" for it in _COMPARISONS},
    "%": "Mod(a, b)",
    "//": "floor(a / b)",
    "abs": "Abs(a)",
    "cbrt": "real_root(a, 3)",
    "ceil": "ceiling(a)",
    "clamp": "Min(Max(a, b), c)",
    "copysign": "Abs(a) * sign(b)",
    "cube": "a**3",
    "exp2": "2**a",
    "expm1": "exp(a) - 1",
    "fma": "a * b + c",
    "fmax": "Max(a, b)",
    "fmin": "Min(a, b)",
    "fract": "frac(a)",
    "hypot": "sqrt(a**2 + b**2)",
    "lgamma": "loggamma(a)",
    "log10": "log(a, 10)",
    "log1p": "log(1 + a)",
    "log2": "log(a, 2)",
    "max": "Max(a, b)",
    "min": "Min(a, b)",
    "mix": "a * (1 - c) + b * c",
    "pow": "a**b",
    "rsqrt": "1 / sqrt(a)",
    "square": "a**2",
    "step": "Heaviside(b - a, 1)",
    "trunc": "sign(a) * floor(Abs(a))",
    "where": "Piecewise((b, a), (c, True))",
}
# Those that mean the same there.
_SHARED = "acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp floor gamma log sign sin sinh sqrt tan tanh"


def quoted(name: str) -> str:
    """A column's name as a formula spells it."""
    if not name or re.search(r"[`\x00-\x1f\x7f]", name):
        raise ValueError(f"a formula cannot name the column {name!r}; rename it")
    return spelled(name)


def text(formula: Sum, names: Sequence[str], has_squares: bool) -> str:
    """`names` are those of the inputs. Unless it `has_squares`, a power is written as a product."""

    def whole(formula: Sum) -> str:
        terms = list(formula.terms) or [Term(0.0)]
        terms.insert(0, terms.pop(max(range(len(terms)), key=lambda i: terms[i].coefficient > 0)))
        signed = "".join((" - " if it.coefficient < 0 else " + ") + product(it) for it in terms)
        return ("-" if terms[0].coefficient < 0 else "") + signed[3:]

    def product(term: Term) -> str:
        above, below = _split(max(term.coefficient, -term.coefficient))
        for base, power in term.factors:
            side, count = above if power > 0 else below, abs(power)
            if has_squares and count > 1:
                side.append(f"{factor(base)}**{count}")
            else:
                side += [factor(base)] * count
        divisor = "*".join(below) if len(below) < 2 else f"({'*'.join(below)})"
        return ("*".join(above) or "1") + (divisor and f"/{divisor}")

    def factor(base: Base) -> str:
        match base:
            case Input(column):
                return names[column]
            case Pi():
                return "3.141592653589793" if "pi" in names else "pi"
            case Call(name, operands) if name.isidentifier():
                return f"{name}({', '.join(map(whole, operands))})"
            case Call(name, operands):
                infix = f" {name} ".join(f"({whole(it)})" for it in operands)
                return f"f64({infix})" if name in _COMPARISONS else f"({infix})"
        return f"({whole(base)})"

    return whole(formula)


def _split(value: Number) -> tuple[list[str], list[str]]:
    """A positive coefficient, as the factors of a numerator and of a denominator."""
    if isinstance(value, Fraction) and max(value.numerator, value.denominator) < 1000:
        parts = value.numerator, value.denominator
        if value.numerator == 1 or 1000 % value.denominator or value.denominator == 1:
            above, below = ([str(it)] if it != 1 else [] for it in parts)
            return above, below
    return [repr(float(value))], []


def to_sympy(formula: Sum, names: Sequence[str], own: Mapping[str, str]) -> Any:
    """`own` has the source of the caller's functions. Those of one plain `return` are expanded."""
    import sympy

    def function(parameters: Sequence[str], body: str, known: dict[str, Any]) -> Any:
        def apply(*operands: Any) -> Any:
            return sympy.sympify(body, known | dict(zip(parameters, operands, strict=False)))

        return apply

    known = {name: function("abc", body, {}) for name, body in _IN_SYMPY.items()}
    known |= {name: getattr(sympy, name) for name in _SHARED.split()}
    for name, source in own.items():
        known.pop(name, None)
        # SymPy would read `==` as a test of form, and any other name as one of its own.
        simple = r"fn[^(]*\(([^)]*)\)[^{]*\{\s*return\b((?:[^{}#;=]|[<>]=)*)\}"
        if parts := re.fullmatch(simple, source):
            parameters = re.findall(r"(\w+)\s*:", parts[1])
            if {*re.findall(r"\b[^\W\d]\w*", parts[2])} <= {*parameters, *known, "pi"}:
                known[name] = function(parameters, parts[2], dict(known))

    def whole(formula: Sum) -> Any:
        return sympy.Add(*(product(*term) for term in formula.terms))

    def product(coefficient: Number, factors: Factors) -> Any:
        above, below = _split(max(coefficient, -coefficient))
        magnitude = sympy.Number(*above or ["1"]) / sympy.Number(*below or ["1"])
        powers = (factor(base) ** power for base, power in factors)
        return sympy.Mul(-magnitude if coefficient < 0 else magnitude, *powers)

    def factor(base: Base) -> Any:
        match base:
            case Input(column):
                return sympy.Symbol(names[column])
            case Pi():
                return sympy.pi
            case Call(name, operands):
                return known.get(name, sympy.Function(name))(*map(whole, operands))
        return whole(base)

    return whole(formula)
