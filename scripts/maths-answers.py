#!/usr/bin/env python3
"""Writes the table of mpmath's answers that vm-kernel/tests/maths holds the f64 functions to."""

import math
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mpmath import mp  # type: ignore[import-untyped]

mp.prec = 200
OUTPUT = Path(__file__).parent.parent / "vm-kernel/tests/maths/answers.txt"
DRAWS = 10
Draw = Callable[[], float]
rng = random.Random(0)


def between(low: float, high: float) -> Draw:
    return lambda: rng.uniform(low, high)


def binades(low: int, high: int, origin: float = 0, sign: int = 1) -> Draw:
    return lambda: origin + sign * math.ldexp(rng.uniform(1, 2), rng.randrange(low, high))


def right_angles() -> float:
    """Nearly a whole number of them; or the f64 that comes nearest of all to being one."""
    nearest = math.ldexp(6381956970095103, 797)
    return nearest if rng.random() < 0.2 else float(round(binades(0, 50)()) * mp.pi / 2)


POSITIVE, TINY, SUBNORMAL = binades(-1022, 1023), binades(-60, -1), binades(-1070, -1023)
ANGLES = [between(-7, 7), binades(3, 50), binades(43, 1023, sign=-1), right_angles]
LOGARITHMS = [between(0.5, 2), binades(-52, -2, origin=1), POSITIVE, SUBNORMAL]
SINES = [between(-1, 1), between(0.45, 0.65), binades(-52, -2, origin=-1), TINY]
GROWTH = [between(-1, 1), between(-40, 40), between(700, 709.7), TINY]

# For each function, where to draw each of its arguments.
ONE_ARGUMENT: dict[str, tuple[Any, list[Draw]]] = {
    "rsqrt": (lambda x: 1 / mp.sqrt(x), [POSITIVE, SUBNORMAL]),
    "cbrt": (mp.cbrt, [between(0, 9), POSITIVE, SUBNORMAL]),
    "exp": (mp.exp, [*GROWTH, between(-745, -700)]),
    "exp2": (lambda x: 2**x, [between(-2, 2), between(1000, 1024), between(-1074, -1000)]),
    "expm1": (mp.expm1, GROWTH),
    "log": (mp.log, LOGARITHMS),
    "log2": (lambda x: mp.log(x, 2), LOGARITHMS),
    "log10": (mp.log10, LOGARITHMS),
    "log1p": (mp.log1p, [*SINES, POSITIVE]),
    "sin": (mp.sin, ANGLES),
    "cos": (mp.cos, ANGLES),
    "tan": (mp.tan, ANGLES),
    "asin": (mp.asin, SINES),
    "acos": (mp.acos, SINES),
    "atan": (mp.atan, [between(-2, 2), between(0.9, 1.1), binades(-60, 60)]),
    "sinh": (mp.sinh, GROWTH),
    "cosh": (mp.cosh, GROWTH),
    "tanh": (mp.tanh, [between(-1, 1), between(-20, 20), TINY]),
    "asinh": (mp.asinh, [between(-2, 2), binades(-70, 70), POSITIVE]),
    "acosh": (mp.acosh, [between(1, 3), binades(-52, 70, origin=1), binades(60, 1023)]),
    "atanh": (mp.atanh, SINES),
    "erf": (mp.erf, [between(-1, 1), between(1, 6), TINY]),
}
TWO_ARGUMENTS: dict[str, tuple[Any, list[tuple[Draw, Draw]]]] = {
    "atan2": (mp.atan2, [(between(-1, 1), between(-1, 1)), (POSITIVE, POSITIVE)]),
    "hypot": (mp.hypot, [(d, d) for d in (between(-1, 1), binades(1015, 1022), SUBNORMAL)]),
    "pow": (
        mp.power,
        [
            (between(0, 9), between(-9, 9)),
            (between(1.38, 1.42), between(1800, 2000)),
            (between(0.7, 0.72), between(1800, 2000)),
            (binades(-45, -40, origin=1), binades(44, 48)),
            (POSITIVE, between(-1, 1)),
        ],
    ),
}


def row(name: str, function: Any, *arguments: float) -> str:
    exact = function(*map(mp.mpf, arguments))
    nearest = float(exact)
    excess = float((exact - nearest) / math.ulp(nearest))
    return " ".join([name, *map(repr, arguments), repr(nearest), f"{excess:.2f}"])


def main() -> None:
    lines = [
        "# Written by scripts/maths-answers.py. A row is a function, its arguments, the f64 nearest",
        "# to its true value, and how many ulps the true value lies above that.",
    ]
    for name, (function, draws) in ONE_ARGUMENT.items():
        lines += [row(name, function, x()) for x in draws for _ in range(DRAWS)]
    for name, (function, pairs) in TWO_ARGUMENTS.items():
        lines += [row(name, function, x(), y()) for x, y in pairs for _ in range(DRAWS)]
    OUTPUT.write_text("\n".join(dict.fromkeys(lines)) + "\n")


if __name__ == "__main__":
    main()
