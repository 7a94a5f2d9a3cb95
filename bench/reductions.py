#!/usr/bin/env python3
"""Times reductions in formulas: `cpu` beside NumPy, and `jit` beside CuPy if there is a GPU.

Each library evaluates the same text, and every result is checked against the other's.
"""

import argparse
from functools import partial
from typing import Any

import numpy as np
from measure import median_seconds

import gpuvm

# Each formula, and a note on its operands. `any` and `all` have to read every element.
FORMULAS = [
    ("sum(x)", ""),
    ("mean(x)", ""),
    ("prod(x)", ""),
    ("min(x)", ""),
    ("max(x)", ""),
    ("any(x > 2)", ""),
    ("all(x > 0)", ""),
    ("sum((x - y)**2)", ""),
    ("x - mean(x)", ""),
    ("sum(d)", "`f64`"),
    ("sum(i)", "`i32`"),
    ("sum(n)", "`i64`"),
    ("all(b)", "`bool`"),
    ("sum(m, axis=1)", "a square"),
    ("sum(m, axis=0)", "a square"),
    ("max(m, axis=0)", "a square"),
    ("sum(t, axis=1)", "four columns"),
    ("sum(t, axis=0)", "four columns"),
]


def operands(bits: int) -> dict[str, Any]:
    random = np.random.default_rng()
    # A product of these neither overflows nor underflows.
    x = np.ones(1 << bits, np.float32)
    x[random.integers(0, len(x), 100)] = 1.5
    y, i = random.random(1 << bits, np.float32), random.integers(0, 1000, 1 << bits, np.int32)
    wide = {"d": y.astype(np.float64), "n": i.astype(np.int64), "b": i >= 0}
    return {
        "x": x,
        "y": y,
        "i": i,
        "m": y.reshape(1 << bits // 2, -1),
        "t": y.reshape(-1, 4),
    } | wide


def by_library(library: Any, formula: str, arrays: dict[str, Any]) -> Any:
    result = eval(formula, vars(library).copy(), arrays)
    if library is not np:
        library.cuda.Device().synchronize()
    return result


def compare(library: Any, tier: Any, formula: str, arrays: dict[str, Any]) -> list[str]:
    ours = partial(gpuvm.eval, formula, arrays, tier=tier)
    theirs = partial(by_library, library, formula, arrays)
    # Along a slow axis NumPy adds one row after another, and so loses digits.
    tolerance = 0.1 if formula == "sum(t, axis=0)" else 1e-3
    if not library.allclose(ours(), theirs(), tolerance, 1e-5):
        raise SystemExit(f"{formula} on {tier} is wrong")
    own, other = 1e3 * median_seconds(ours), 1e3 * median_seconds(theirs)
    return [f"{own:.3g}", f"{other:.3g}", f"{own / other:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bits", type=int, default=26, help="2^BITS elements (default 26)")
    parser.add_argument("--only", default="", help="the formulas that hold this text")
    arguments = parser.parse_args()
    arrays = operands(arguments.bits)
    sides = [(np, "NumPy", "cpu", arrays)]
    try:
        import cupy
    except ImportError:
        print("CuPy is not installed, so the GPU is left out.\n")
    else:
        sides.append((cupy, "CuPy", "jit", {name: cupy.array(it) for name, it in arrays.items()}))

    titles = [
        it for _, name, tier, _ in sides for it in (f"`{tier}`, ms", f"{name}, ms", f"÷ {name}")
    ]
    print("| Formula |", " | ".join(titles), "|\n| --- |" + " --: |" * len(titles))
    for formula, note in FORMULAS:
        if arguments.only in formula:
            cells = [it for lib, _, tier, own in sides for it in compare(lib, tier, formula, own)]
            title = f"`{formula}`, {note}" if note else f"`{formula}`"
            print("|", " | ".join([title, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
