#!/usr/bin/env python3
"""Times `interpret` on a population of trees, beside the same formulas as kept `Bodies`.

Each time is a median by the host's clock, around whole calls from Python. Calls take turns among
several populations, which are already on the device. Losses are checked against the bodies'.
"""

import argparse
import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from dynamic import VARIABLES, formula

import gpuvm

TREES = (Path(__file__).parent / "kernels/trees.gs").read_text()
CALL = "interpret(P, code[k], x[i], constants[k])"
BODIES = f"""
in x: f32[n, {len(VARIABLES)}]
in y: f32[n]
extern fn model[m]({", ".join(f"{name}: f32" for name in VARIABLES)}) -> f32
out loss: f32[m]
parallel k in 0..m, i in 0..n {{
    loss[k] += (CALL - y[i]) ** 2
}}"""
INVOKE = f"model[k]({', '.join(f'x[i, {column}]' for column in range(len(VARIABLES)))})"


def median_ms(script: gpuvm.Script, arguments: list[dict[str, Any]]) -> float:
    """Over a fifth of a second, after a second and a half for the stages to be promoted."""
    for seconds in (1.5, 0.2):
        times: list[float] = []
        while len(times) < 3 or sum(times) < seconds:
            start = time.perf_counter()
            script(**arguments[len(times) % len(arguments)])
            times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def compare(texts: list[list[str]], rows: int, place: Callable[[Any], Any], **options: Any) -> str:
    """One row of the table."""
    data = np.random.default_rng(0).random((rows, len(VARIABLES) + 1), np.float32) + np.float32(0.5)
    table = {"x": place(data[:, 1:].copy()), "y": place(data[:, 0].copy())}
    times, losses = [], []
    for source in (TREES, TREES.replace(CALL, f"(try {CALL} else nan)")):
        script = gpuvm.compile(source, **options)
        encoded = [script.primitives("P").encode(each, list(VARIABLES)) for each in texts]
        given = [{**table, "code": place(code), "constants": place(c)} for code, c in encoded]
        times.append(median_ms(script, given))
        losses.append(script(**given[0])["loss"])
    for call in (INVOKE, f"(try {INVOKE} else nan)"):
        script = gpuvm.compile(BODIES.replace("CALL", call), **options)
        kept = {**table, "model": script.bodies("model", texts[0])}
        times.append(median_ms(script, [kept]))
        losses.append(script(**kept)["loss"])
    first, *others = (loss.get() if hasattr(loss, "get") else loss for loss in losses)
    agreeing = min(np.isclose(first, it, rtol=1e-2, equal_nan=True).mean() for it in others)
    is_exact = all(np.array_equal(first, it, equal_nan=True) for it in others)
    if not (is_exact or options["fast_math"] and agreeing > 0.7):
        sys.exit(f"the losses of trees and of bodies differ: {agreeing:.1%} are close")
    maths = "fast" if options["fast_math"] else "exact"
    return f"| {len(texts[0]):,} | {rows:,} | {maths} | {' | '.join(f'{ms:.3g}' for ms in times)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tier", default="auto")
    parser.add_argument("--trees", type=int, default=10_000)
    parser.add_argument("--rows", type=int, nargs="+", default=[1024, 65_536])
    arguments = parser.parse_args()
    place: Callable[[Any], Any] = np.asarray
    if arguments.tier != "cpu":
        import cupy

        place = cupy.asarray

    random.seed(0)
    texts = [[formula(43) for _ in range(arguments.trees)] for _ in range(3)]
    print("| Trees | Rows | Maths | `interpret`, ms | With `try` | Kept `Bodies` | With `try` |")
    print("|--:|--:|---|--:|--:|--:|--:|")
    for rows in arguments.rows:
        for fast_math in (True, False):
            print(compare(texts, rows, place, tier=arguments.tier, fast_math=fast_math), flush=True)


if __name__ == "__main__":
    main()
