#!/usr/bin/env python3
"""Times one call under `auto` beside the best named tier, compiles included.

`fresh` gives each call a process that has not opened the GPU, and `warm` one that has loaded the
interpreter. Each call has a new script. With an empty cache, `cold` times first calls, and `command`
whole processes of the `gpuvm` on the path.
"""

import argparse
import fcntl
import itertools
import multiprocessing
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from dynamic import VARIABLES, formula

import gpuvm

PARTS = ["fresh", "warm", "cold", "command"]
STEP = "x = x * 0.999 + sin(x + SALT) * 0.001"
LOOPS = {
    "for": f"for k in 0..turns {{ {STEP} }}",
    "while": f"var left = f64(turns); while left > 0 {{ {STEP}; left -= 1 }}",
}
STAGE = """param n: i64; param turns: i32
out total: f32
parallel i in 0..n { var x = max(f32(i % 1000) * 1e-3, FLOOR); LOOP; total += x }"""
# About a millisecond of 16 cores.
ITERATIONS = 4_000_000
SHAPES: dict[str, Callable[[int], tuple[int, int]]] = {
    "wide": lambda iterations: (iterations // 100, 100),
    "narrow": lambda iterations: (4096, iterations // 4096),
}
SALTS = itertools.count(random.randrange(1 << 20))
SCORE = """extern fn model[m](a: f32, b: f32, c: f32, d: f32, e: f32) -> f32
in x: f32[5, n]
out loss: f32[m]
parallel k in 0..m, i in 0..n { loss[k] += model[k](x[0, i], x[1, i], x[2, i], x[3, i], x[4, i]) }
"""

PROGRAMS = Path(__file__).parent.parent / "programs"
SCRIPTS = {
    "product.gs": """param n = 2048
        var a: f32[n, n]; var b: f32[n, n]; var c: f32[n, n]; out corner: f32
        parallel i in 0..n, j in 0..n { a[i, j] = f32(i + j) / n; b[i, j] = f32(i - j) / n }
        parallel i in 0..n, j in 0..n, k in 0..n { c[i, j] += a[i, k] * b[k, j] }
        corner = c[0, 1]""",
    "narrow.gs": """param turns = 200_000; out y: f32[4096]
        parallel i in 0..4096 {
            var x = f64(i)
            for k in 0..turns { x = x * 0.999 + sin(x) * exp(-abs(x)) + log(1 + x * x) * 1e-3 }
            y[i] = f32(x)
        }""",
}
COMMANDS = [
    "product.gs",
    "narrow.gs",
    "scene.gs -f material=@materials.txt -p width=1920 -p height=1080 -p samples=6",
    "mandelbrot.gs -p width=4096 -p height=4096 -p limit=20000",
    "option.gs -p paths=2000000000",
    "nbody.gs -p n=16384",
]

Timed = tuple[float, float | None]


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def call(source: str, n: int, turns: int, tier: Any, timeout: float | None) -> Timed:
    """The seconds, and the result unless time ran out."""
    script, start = gpuvm.compile(source, tier=tier, timeout=timeout), time.perf_counter()
    try:
        total = float(script(n=n, turns=turns)["total"])
    except gpuvm.Timeout:
        return float("inf"), None
    return time.perf_counter() - start, total


def load_interpreters() -> None:
    for kind in ("f32", "f64"):
        gpuvm.compile(f"out y: {kind}; parallel i in 0..9 {{ y += 1 }}", tier="interp")()
    gpuvm.compile("out y: i32; parallel i in 0..9 { y += 1 }", tier="jit")()


def sweep(is_fresh: bool, longest: float) -> None:
    if not is_fresh:
        load_interpreters()
    print("| Stage | Iterations | `auto`, ms | Best named, ms | Within 1.3× + 30 ms |")
    print("|---|--:|--:|--:|---|")
    for (shape, size), (loop, body) in itertools.product(SHAPES.items(), LOOPS.items()):
        tiers = ["auto", "jit", "cpu", "interp"]
        for iterations in (ITERATIONS * 10**power for power in itertools.count()):
            salt, times, totals = next(SALTS), dict[str, float](), set[float | None]()
            for tier in tiers:
                # A floor that is never met keeps one tier's kernel from serving the next.
                source = STAGE.replace("FLOOR", str(-1 - len(times))).replace("LOOP", body)
                arguments = (source.replace("SALT", f"{salt}e-9"), *size(iterations), tier)
                # A tier is stopped once it cannot be the best.
                named = [seconds for name, seconds in times.items() if name != "auto"]
                timeout = min(named, default=None)
                times[tier], total = (
                    in_new_process(call, *arguments, timeout)
                    if is_fresh
                    else call(*arguments, timeout)
                )
                totals.add(total)
            if len(totals - {None}) != 1:
                raise SystemExit(f"the tiers disagree: {totals}")
            auto, best = times.pop("auto"), min(times, key=times.__getitem__)
            verdict = "yes" if auto <= 1.3 * times[best] + 0.03 else "**no**"
            print(
                f"| {shape}, `{loop}` | {iterations:.0e} | {auto * 1e3:.1f} "
                f"| {times[best] * 1e3:.1f} on `{best}` | {verdict} |",
                flush=True,
            )
            # With more work, no other tier can catch up.
            tiers = tiers[:2] if best == "jit" else tiers
            if 10 * times[best] > longest:
                break


def first_call(work: str, kind: str, is_resident: bool) -> float:
    """With the GPU open, if the arrays are there."""
    rows: Any = np.random.default_rng().random((len(VARIABLES), 1 << 20)).astype(kind)
    if is_resident:
        import cupy

        rows = cupy.asarray(rows)
    texts, start = [formula(44) for _ in range(1000)], time.perf_counter()
    if work == "eval":
        gpuvm.eval("sqrt(a * a + b * b)", {"a": rows[0], "b": rows[1]})
    else:
        script = gpuvm.compile(SCORE.replace("f32", f"f{rows.itemsize * 8}"))
        script(x=rows, model=script.bodies("model", texts))
    return time.perf_counter() - start


@contextmanager
def empty_cache() -> Iterator[None]:
    """Holds the lock of the process that would warm it, since those would slow the later cases."""
    with tempfile.TemporaryDirectory() as cache, Path(cache, "warming.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.environ["GPUVM_CACHE_DIR"] = cache
        yield


def command() -> None:
    print("| `gpuvm run` | `auto`, s | `jit`, s | `cpu`, s |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, source in SCRIPTS.items():
            Path(folder, name).write_text(source)
        for line in COMMANDS:
            cells = []
            for tier in ("auto", "jit", "cpu --timeout 1"):
                arguments = f"gpuvm run {line} --tier {tier}".split()
                with empty_cache():
                    start, place = time.perf_counter(), folder if line in SCRIPTS else PROGRAMS
                    done = subprocess.run(
                        arguments, check=False, cwd=place, capture_output=True, text=True
                    )
                    seconds = time.perf_counter() - start
                if done.returncode and "timed out" not in done.stderr:
                    raise SystemExit(done.stderr)
                cells.append("over 1" if done.returncode else f"{seconds:.2f}")
            print(f"| `{line}` | {' | '.join(cells)} |", flush=True)


def cold() -> None:
    print("| First call, empty cache | Type | Arrays | ms |\n|---|---|---|--:|")
    for case in itertools.product(("eval", "1,000 bodies"), ("float32", "float64"), (True, False)):
        with empty_cache():
            seconds = in_new_process(first_call, *case)
        place = "GPU" if case[2] else "host"
        print(f"| {case[0]} | {case[1]} | {place} | {seconds * 1e3:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=" ".join(PARTS))
    parser.add_argument("--longest", type=float, default=20, help="seconds on the best tier")
    arguments = parser.parse_args()
    # The driver has a cache of its own.
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    for part in arguments.parts:
        print(f"\n{part}\n", flush=True)
        if part in ("cold", "command"):
            in_new_process(cold if part == "cold" else command)
        elif part == "fresh":
            in_new_process(load_interpreters)
            sweep(True, arguments.longest)
        else:
            in_new_process(sweep, False, arguments.longest)


if __name__ == "__main__":
    main()
