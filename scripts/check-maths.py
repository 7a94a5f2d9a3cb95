#!/usr/bin/env python3
"""Measures the worst error of each maths function, through `gpuvm run`, as a Markdown table.

Each one-argument f32 function meets all 2^32 inputs, with its f64 form as the reference. The f64
and two-argument functions meet seeded samples, with NumPy's long double as the reference. The exit
status is 1 if an error passes its bound. Needs NumPy.
"""

import argparse
import hashlib
import json
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]
TYPES: dict[str, Any] = {"f32": np.float32, "f64": np.float64}


def erf(x: Floats) -> Floats:
    """NumPy has none. This series has only positive terms, so it loses no precision."""
    x = np.clip(x, -6.5, 6.5)
    twice_square, total = 2 * x * x, np.ones_like(x)
    for odd in range(261, 1, -2):
        total = 1 + total * twice_square / odd
    return np.asarray(x * total * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1))))


@dataclass(frozen=True)
class Function:
    name: str
    bound: int  # In ulps. 0 asks for the very bits that NumPy gives in the same type.
    reference: Callable[..., Floats]
    arity: int = 1

    @property
    def call(self) -> str:
        if not self.name.isalnum():
            return f"x {self.name} y"
        return f"{self.name}(x)" if self.arity == 1 else f"{self.name}(x, y)"


FUNCTIONS = [
    Function("rsqrt", 2, lambda x: 1 / np.sqrt(x)),
    Function("cbrt", 2, np.cbrt),
    Function("exp", 2, np.exp),
    Function("exp2", 2, np.exp2),
    Function("expm1", 2, np.expm1),
    Function("log", 2, np.log),
    Function("log2", 2, np.log2),
    Function("log10", 2, np.log10),
    Function("log1p", 2, np.log1p),
    Function("sin", 2, np.sin),
    Function("cos", 2, np.cos),
    Function("tan", 4, np.tan),
    Function("asin", 2, np.arcsin),
    Function("acos", 2, np.arccos),
    Function("atan", 2, np.arctan),
    Function("sinh", 4, np.sinh),
    Function("cosh", 4, np.cosh),
    Function("tanh", 4, np.tanh),
    Function("asinh", 4, np.arcsinh),
    Function("acosh", 4, np.arccosh),
    Function("atanh", 4, np.arctanh),
    Function("erf", 4, erf),
    Function("atan2", 4, np.arctan2, arity=2),
    Function("hypot", 2, np.hypot, arity=2),
    Function("pow", 4, np.power, arity=2),
    Function("//", 0, np.floor_divide, arity=2),
    Function("%", 0, np.mod, arity=2),
]


@dataclass(frozen=True)
class Finding:
    """A function's worst error, where it arose, and a digest of all its results."""

    ulps: float
    arguments: str
    digest: bytes


@dataclass(frozen=True)
class Runner:
    binary: Path
    tier: str
    folder: Path

    def run(self, source: str, options: list[str]) -> str:
        (self.folder / "check.gs").write_text(source)
        command = [str(self.binary), "run", "check.gs", "--tier", self.tier, *options]
        done = subprocess.run(command, cwd=self.folder, stdout=subprocess.PIPE, check=False)
        if done.returncode != 0:
            sys.exit(f"gpuvm ended with status {done.returncode}")
        return done.stdout.decode()


# `ulps` is `errors`, below, in the script language.
SWEEP_PRELUDE = """
param count: i64
param stride: i64

fn ulps(result: f32, want: f64) -> f32 {
    let got = f64(result)
    if (isnan(got) and isnan(want)) or (isinf(got) and result == f32(want)) { return 0.0 }
    if not isfinite(got) or not isfinite(want) or (want == 0.0 and got != 0.0) { return inf }
    if to_bits(got) >> 63 != to_bits(want) >> 63 { return inf }
    let binade = f64_from_bits(to_bits(want) & 0x7FF0000000000000)
    return f32(abs(got - want) / max(binade, f64(f32_from_bits(0x00800000))) * 8388608.0)
}
"""

# With the error's bits above the argument's, one maximum finds both.
SWEEP_STAGE = """
out worst_{name}: u64
out digest_{name}: u64
parallel i in 0..count {{
    let bits = u32(i * stride)
    let x = f32_from_bits(bits)
    let result = {name}(x)
    worst_{name} max= (u64(to_bits(ulps(result, {name}(f64(x))))) << 32) | u64(bits)
    digest_{name} += u64(to_bits(result)) * u64(2 * i + 1)
}}
"""


def sweep(runner: Runner, functions: list[Function], stride: int) -> dict[Function, Finding]:
    """Runs one-argument functions on every `stride`th f32."""
    source = SWEEP_PRELUDE + "".join(SWEEP_STAGE.format(name=f.name) for f in functions)
    count = len(range(0, 2**32, stride))
    options = ["--json", "-p", f"count={count}", "-p", f"stride={stride}"]
    results = json.loads(runner.run(source, options))

    def finding(name: str) -> Finding:
        ulps, argument = np.array(divmod(results[f"worst_{name}"], 2**32), np.uint32).view("f4")
        return Finding(float(ulps), str(argument), results[f"digest_{name}"].to_bytes(8, "little"))

    return {function: finding(function.name) for function in functions}


def samples(kind: str, count: int) -> tuple[Floats, Floats]:
    """About `count` pairs of arguments, from families that are hard for some function."""
    dtype, info = TYPES[kind], np.finfo(TYPES[kind])
    rng, size = np.random.default_rng(0), max(count // 10, 1)

    # Only exact operations are used, so that every machine draws the same samples.
    def spread(low: int, high: int) -> Floats:
        mantissas = rng.choice([-1, 1], size) * rng.uniform(1, 2, size)
        return np.asarray(np.ldexp(mantissas, rng.integers(low, high, size)))

    def any_bits() -> Floats:
        return np.frombuffer(rng.bytes(size * info.bits // 8), dtype)

    edges = np.array(
        [0, 0.5, 1, 2, 3, info.smallest_subnormal, info.tiny, info.max, np.inf, np.nan]
    )
    edges = np.concatenate([edges, -edges])
    base, near_one, divisor = rng.uniform(0.5, 2, size), spread(-info.nmant, -1), spread(-30, 30)
    families = [
        (np.repeat(edges, len(edges)), np.tile(edges, len(edges))),
        (any_bits(), any_bits()),
        (rng.uniform(-1, 1, size), rng.uniform(-1, 1, size)),
        (rng.uniform(-4, 4, size), rng.uniform(-4, 4, size)),
        (spread(-8, 10), spread(-8, 10)),
        (spread(-64, 64), np.round(spread(0, 4))),
        # Powers, and exponentials, out to where they overflow and underflow.
        (base, rng.uniform(-1, 1, size) * info.maxexp / (base - 1)),
        (1 + near_one, rng.uniform(-1, 1, size) * info.maxexp / near_one),
        (rng.uniform(-1.2, 1.2, size) * info.maxexp, spread(info.minexp - info.nmant, 0)),
        # Nearly whole numbers of right angles, and nearly whole quotients.
        (np.round(spread(0, info.nmant)) * (np.pi / 2), spread(-2, 2)),
        (np.round(spread(0, info.nmant + 4)) * divisor.astype(dtype), divisor),
    ]
    x, y = (np.concatenate([part.astype(dtype) for part in side]) for side in zip(*families))
    return x, y


def errors(got: Floats, want: Floats) -> Floats:
    """In ulps of `want`. A wrong sign, zero, infinity or NaN is an infinite error."""
    info = np.finfo(got.dtype)
    binade = np.maximum(np.frexp(want)[1] - 1, info.minexp)
    ulps = np.ldexp(abs(got - want), info.nmant - binade)
    ulps[np.isnan(ulps) | (np.signbit(got) != np.signbit(want)) | (want == 0) & (got != 0)] = np.inf
    ulps[np.isnan(got) & np.isnan(want) | np.isinf(got) & (got == want.astype(got.dtype))] = 0
    return np.asarray(ulps)


def sample(
    runner: Runner, functions: list[Function], kind: str, count: int
) -> dict[Function, Finding]:
    """Runs functions on the samples of one type."""
    with np.errstate(all="ignore"):
        x, y = samples(kind, count)
    np.save(runner.folder / "xs.npy", x)
    np.save(runner.folder / "ys.npy", y)
    source = f"in xs: {kind}[n]\nin ys: {kind}[n]\n"
    options = ["-i", "xs=xs.npy", "-i", "ys=ys.npy"]
    for k, function in enumerate(functions):
        source += f"out r{k}: {kind}[n]\n"
        source += (
            f"parallel i in 0..n {{ let x = xs[i]; let y = ys[i]; r{k}[i] = {function.call} }}\n"
        )
        options += ["-o", f"r{k}=r{k}.npy"]
    runner.run(source, options)

    def finding(k: int, function: Function) -> Finding:
        got, arguments = np.load(runner.folder / f"r{k}.npy"), [x, y][: function.arity]
        precise = np.longdouble if function.bound else got.dtype
        with np.errstate(all="ignore"):
            ulps = errors(got, function.reference(*(a.astype(precise) for a in arguments)))
        worst = ulps.argmax()
        digest = hashlib.sha256(np.where(np.isnan(got), np.nan, got).tobytes()).digest()
        return Finding(float(ulps[worst]), ", ".join(str(a[worst]) for a in arguments), digest)

    with ThreadPoolExecutor() as pool:
        return dict(zip(functions, pool.map(finding, range(len(functions)), functions)))


def report(single: dict[Function, Finding], double: dict[Function, Finding]) -> bool:
    """Prints the table, and says whether every error is within its bound."""
    print("| Function | Bound | `f32` | at | `f64` | at |\n|---|---|---|---|---|---|")
    digest, passed = hashlib.sha256(), True
    for function in FUNCTIONS:
        cells = [f"`{function.name}`", str(function.bound)]
        for finding in single[function], double[function]:
            within = finding.ulps <= function.bound
            cells += [f"{finding.ulps:.2f}" + ("" if within else " **too large**")]
            cells += [finding.arguments if finding.ulps else ""]
            digest.update(finding.digest)
            passed &= within
        print("| " + " | ".join(cells) + " |")
    print(f"\nDigest of all results, which every tier must share: {digest.hexdigest()[:16]}")
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the gpuvm program")
    parser.add_argument("tier", choices=["cpu", "interp", "jit"])
    parser.add_argument("--stride", type=int, default=1, help="take every Nth f32; best odd")
    parser.add_argument("--samples", type=int, default=4_000_000, help="for each other function")
    options = parser.parse_args()
    if not options.binary.is_file():
        parser.error(f"there is no file {options.binary}")
    if options.stride < 1 or options.samples < 1:
        parser.error("--stride and --samples must be positive")
    if np.finfo(np.longdouble).nmant < 63:
        parser.error("this machine's long double is too short to judge f64")

    with TemporaryDirectory() as folder:
        runner = Runner(options.binary.resolve(), options.tier, Path(folder))
        single = sweep(runner, [f for f in FUNCTIONS if f.arity == 1], options.stride)
        single |= sample(runner, [f for f in FUNCTIONS if f.arity == 2], "f32", options.samples)
        double = sample(runner, FUNCTIONS, "f64", options.samples)
    sys.exit(0 if report(single, double) else 1)


if __name__ == "__main__":
    main()
