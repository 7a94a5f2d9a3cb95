#!/usr/bin/env python3
"""Times the operations on whole arrays beside CuPy's, or with `--cpu` beside NumPy's.

Each time is a median by the host's clock, around whole calls from Python that make a new result.
The two results must agree.
"""

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import gpuvm

SORT = "in a: {0}[n]; out y: {0}[n]; y = a; sort(y)"
ARGSORT = """in a: {0}[n]; out y: i32[n]; var keys: {0}[n]
parallel i in 0..n {{ keys[i] = a[i]; y[i] = i }}; sort(keys, y)"""
SCAN = "in a: {0}[n]; out y: {0}[n]; scan(a, y)"
ARGMIN = "in a: {0}[n]; out y: i32; y = argmin(a)"
COPY = "in a: {0}[n]; out y: {0}[n]; y = a"
FILL = "in a: {0}[n]; out y: {0}[n]; y = 7"
SELECT = """in a: {0}[n]; in mask: bool[n]; out y: {0}[..n]
parallel i in 0..n {{ if mask[i] {{ y.push(a[i]) }} }}"""


def cases(xp: Any, count: int) -> Iterator[tuple[str, str, dict[str, Any], Callable[[], Any]]]:
    """A title, a script, its arguments, and its peer."""
    generator = xp.random.default_rng(0)
    floats = generator.standard_normal(count, dtype=np.float32)
    ints = generator.integers(0, 2**32, count, dtype=np.uint32).view(np.int32)
    longs, mask = ints.astype(np.int64) * ints[::-1], floats > 0
    f32, i32, i64 = ({"a": a} for a in (floats, ints, longs))
    yield "`scan`, `f32`", SCAN.format("f32"), f32, lambda: xp.cumsum(floats)
    yield "`scan`, `i64`", SCAN.format("i64"), i64, lambda: xp.cumsum(longs)
    yield "`sort`, `i32`", SORT.format("i32"), i32, lambda: xp.sort(ints)
    yield "`sort`, `f32`", SORT.format("f32"), f32, lambda: xp.sort(floats)
    yield "`sort`, `i64`", SORT.format("i64"), i64, lambda: xp.sort(longs)
    yield (
        "`sort` with indices",
        ARGSORT.format("f32"),
        f32,
        lambda: xp.argsort(floats, kind="stable"),
    )
    yield "`argmin`, `f32`", ARGMIN.format("f32"), f32, lambda: xp.argmin(floats)
    yield "`argmin`, `i64`", ARGMIN.format("i64"), i64, lambda: xp.argmin(longs)
    yield "`y = a`", COPY.format("f32"), f32, floats.copy
    yield "`y = 7`", FILL.format("f32"), f32, lambda: xp.full_like(floats, 7)
    yield "`push`, half", SELECT.format("f32"), f32 | {"mask": mask}, lambda: floats[mask]


def median_ms(call: Callable[[], Any], wait: Callable[[], None]) -> float:
    """Over a twentieth of a second, after three times as long for the stages to be promoted."""
    for seconds in (0.15, 0.05):
        times: list[float] = []
        while sum(times) < seconds:
            start = time.perf_counter()
            call()
            wait()
            times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def agree(xp: Any, found: Any, expected: Any, is_scan: bool) -> bool:
    """The peers' sums are inclusive, and round in another order."""
    if is_scan:
        return bool(xp.allclose(found[1:4096], expected[:4095], rtol=0, atol=1e-3))
    return bool(xp.array_equal(found, expected))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--bits", type=int, default=26, help="log2 of the number of elements")
    arguments = parser.parse_args()
    xp: Any = np
    wait: Callable[[], None] = lambda: None
    if not arguments.cpu:
        import cupy

        xp, wait = cupy, cupy.cuda.Device().synchronize

    # `auto` comes second, and so finds the kernels in the cache, as it would in a longer run.
    tiers: list[Any] = ["cpu"] if arguments.cpu else ["jit", "auto"]
    columns = "".join(f" `{tier}`, ms | ÷ peer |" for tier in tiers)
    print(f"| Operation | Peer, ms |{columns}\n|---|--:|{'--:|--:|' * len(tiers)}")
    for title, source, given, peer in cases(xp, 1 << arguments.bits):
        expected, theirs = peer(), median_ms(peer, wait)
        row = f"| {title} | {theirs:.3g} |"
        for tier in tiers:
            call = functools.partial(gpuvm.compile(source, tier=tier), **given)
            if not agree(xp, call()["y"], expected, is_scan="scan" in source):
                sys.exit(f"the results of {title} differ")
            ours = median_ms(call, wait)
            row += f" {ours:.3g} | {ours / theirs:.2f} |"
        print(row, flush=True)


if __name__ == "__main__":
    main()
