#!/usr/bin/env python3
"""Times code that is new on every call, on fresh random formulas, and checks it against NumPy.

Each time is a median by the host's clock, around whole calls of the library in a warm process.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tape import Tape

Array = NDArray[np.floating]

QUICK_PARTS = ["start", "population", "first", "batch", "image", "scaling"]
PARTS = [*QUICK_PARTS, "memory", "hot"]
VARIABLES = "abcde"
ROWS = 1 << 20
FAST_SINE_ERROR = 2.0**-21
HOT_SCRIPT = """out total: f32
parallel i in 0..20_000_000 {
    var x = f32(i) * 1e-7
    for iteration in 0..400 { x = x * 0.999 + sin(x) * 0.001 }
    total += x
}"""


def formula(nodes: int) -> str:
    """A random tree of + - * / sin cos, whose leaves are variables or, one in four, constants."""
    if nodes == 1:
        return (
            random.choice(VARIABLES) if random.random() < 0.75 else f"{random.uniform(0.1, 2):.3f}"
        )
    if nodes == 2 or random.random() < 0.15:
        return f"{random.choice(['sin', 'cos'])}({formula(nodes - 1)})"
    left = random.randrange(1, nodes - 1)
    return f"({formula(left)} {random.choice('+-*/')} {formula(nodes - 1 - left)})"


def evaluate(text: str, data: Array, error: float = 0) -> Array:
    """With an `error`, each sine and cosine is off by that much, and by more beyond pi."""

    def inexact(function: np.ufunc) -> Callable[[Array], Array]:
        return lambda x: function(x) + error * np.maximum(1, np.abs(x) / np.pi)

    sin, cos = (inexact(it) if error else it for it in (np.sin, np.cos))
    names = {"sin": sin, "cos": cos, **dict(zip(VARIABLES, data, strict=False))}
    with np.errstate(all="ignore"):
        return np.broadcast_to(np.asarray(eval(text, {}, names), data.dtype), data[0].shape)


def are_tame(single: Array, double: Array) -> NDArray[np.bool_]:
    """Many random formulas are ill-conditioned, so only where f32 and f64 agree is one judged."""
    return np.isclose(single, double, rtol=1e-6, atol=0)


def tame_formula(nodes: int, data: Array) -> str:
    """A random one that can be judged on most of the first rows."""
    while True:
        text, rows = formula(nodes), data[:, :4096]
        if are_tame(evaluate(text, rows), evaluate(text, rows.astype(np.float64))).mean() > 0.5:
            return text


def check(name: str, ours: Array, single: Array, double: Array, *inexact: Array) -> None:
    """A value is not judged if it is far from those with `inexact` sines, as it is near a pole."""
    is_tame = are_tame(single, double)
    for other in inexact:
        is_tame &= np.isclose(other, double, rtol=1e-3, atol=0)
    is_right = np.isclose(ours, double, rtol=1e-2, atol=1e-4)[is_tame]
    if not is_tame.any() or is_right.mean() < 0.99:
        sys.exit(f"{name}: only {is_right.sum()} of {is_tame.sum()} values agree with NumPy")


def check_results(folder: Path, data: Array, population: list[str], long: list[str]) -> None:
    precisions = (data, data.astype(np.float64))
    for path in sorted(folder.glob("loss-*.f32")):
        rows, chosen = int(path.stem.split("-")[-1]), random.sample(range(10_000), 200)
        errors = (FAST_SINE_ERROR, -FAST_SINE_ERROR) if "fast" in path.stem else ()
        models = [(d, 0.0) for d in precisions] + [(precisions[1], it) for it in errors]
        losses = [
            [np.sum((evaluate(population[k], d[:, :rows], e) - d[5, :rows]) ** 2) for k in chosen]
            for d, e in models
        ]
        check(path.stem, np.fromfile(path, np.float32)[chosen], *map(np.array, losses))
    for path in sorted(folder.glob("y-*.f32")):
        ours = np.fromfile(path, np.float32)
        text, first = (population[999], 999) if path.stem == "y-batch" else (long[-1], 0)
        check(
            path.stem, ours, *(evaluate(text, d[:, first : first + len(ours)]) for d in precisions)
        )


def start(bench: list[Path], folder: Path) -> None:
    """A process's first result on each tier, with an empty cache and then with what that left."""

    def run(parts: list[str]) -> list[float]:
        caches = {"GPUVM_CACHE_DIR": str(folder / "-".join(parts)), "CUDA_CACHE_DISABLE": "1"}
        printed = subprocess.check_output([*bench, *parts], env=os.environ | caches)
        return [float(word) for word in printed.split()]

    cases = {"`interp`": ["f32"], "`interp`, with 64-bit values": ["f64"], "`jit`": ["jit", "f32"]}
    with ThreadPoolExecutor() as pool:
        colds = list(pool.map(run, cases.values()))
    for (name, parts), (_, cold) in zip(cases.items(), colds, strict=True):
        opening, warm = run(parts)
        times = f"{warm * 1e3:.1f} ms, or {cold:.2f} s with an empty cache"
        print(f"| A first sum on {name}, after {opening:.2f} s to open the GPU | {times} |")
    sys.stdout.flush()


def image(bench: list[Path], folder: Path) -> None:
    path = Path(os.environ.get("GPUVM_TEST_DATA", "")) / "prospero.vm"
    if not path.exists():
        print("| Prospero | skipped: GPUVM_TEST_DATA is not set |", flush=True)
        return
    template = (Path(__file__).parent / "kernels/prospero.gs").read_text()
    (folder / "prospero.gs").write_text(Tape.read(path).fill(template, "let"))
    subprocess.run([*bench, "image"], check=True)
    if (np.fromfile(folder / "prospero.f32", np.float32) < 0).sum() != 132_033:
        sys.exit("Prospero has the wrong number of pixels inside")


def hot(binary: Path, folder: Path) -> None:
    """Whole processes, each of the first two with an empty cache."""
    (folder / "hot.gs").write_text(HOT_SCRIPT)

    def run(tier: str, repeats: int, cache: str) -> tuple[float, str, str]:
        command = [
            str(binary),
            "run",
            "hot.gs",
            "--tier",
            tier,
            "--repeat",
            str(repeats),
            "--stats",
        ]
        caches = {"GPUVM_CACHE_DIR": str(folder / cache), "CUDA_CACHE_DISABLE": "1"}
        start = time.perf_counter()
        done = subprocess.run(
            command, cwd=folder, env=os.environ | caches, capture_output=True, text=True, check=True
        )
        return time.perf_counter() - start, done.stdout, done.stderr

    rows = [line.split() for line in run("jit", 3, "trial")[2].splitlines()]
    repeats = round(10_000 / next(float(row[-1]) for row in rows if row[2:3] == ["jit"]))
    jit, auto = run("jit", repeats, "jit"), run("auto", repeats, "auto")
    again = run("auto", repeats // 10, "auto")
    if not jit[1] == auto[1] == again[1]:
        sys.exit("the hot script's results differ")
    print(f"| A hot script | {auto[0]:.2f} s under auto, {jit[0]:.2f} under jit |")
    kernels = next(line for line in again[2].splitlines() if line.startswith("kernels"))
    print(f"| Its second process | {kernels} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the folder of gpuvm and gpuvm-bench")
    parser.add_argument(
        "parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all but the last two"
    )
    arguments = parser.parse_args()
    binaries, parts = arguments.binaries.resolve(), arguments.parts or QUICK_PARTS

    data = np.random.default_rng().random(
        (len(VARIABLES) + 1, ROWS), dtype=np.float32
    ) + np.float32(0.5)
    population = [formula(random.randint(30, 58)) for _ in range(70_000)]
    long = [formula(50) for _ in range(300)]
    # These two are checked alone.
    population[999], long[-1] = tame_formula(44, data), tame_formula(50, data)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data.tofile(folder / "data.f32")
        (folder / "population.txt").write_text("\n".join(population))
        (folder / "huge.txt").write_text(formula(10_000))
        (folder / "long.txt").write_text("\n".join(long))
        print("| Work | Measured |\n|---|---|", flush=True)
        bench = [binaries / "gpuvm-bench", folder]
        if "start" in parts:
            start(bench, folder)
            # The other parts need not compile the interpreter again.
            os.environ["GPUVM_CACHE_DIR"] = str(folder / "f32")
        together = [part for part in parts if part in ("population", "first", "batch", "memory")]
        subprocess.run([*bench, *together], check=True)
        check_results(folder, data, population, long)
        if "image" in parts:
            image(bench, folder)
        if "scaling" in parts:
            for kind in ("items", "formulas", "script"):
                subprocess.run([*bench, kind], check=True)
            subprocess.run([bench[0], "growth"], check=True)
        if "hot" in parts:
            hot(binaries / "gpuvm", folder)


if __name__ == "__main__":
    main()
