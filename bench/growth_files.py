#!/usr/bin/env python3
"""Shows how the command's CPU time grows with the size of its files.

    bench/growth_files.py [--gpuvm target/release/gpuvm] [CASE...]

Each case runs at its size and at ten times that. Linear work gives a ratio of 10 or less.
"""

import argparse
import resource
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd  # type: ignore[import-untyped]

ROWS = 10
REPEATS = 3

# Writes a case's files of some size into a folder, and gives the command's arguments.
Case = Callable[[Path, int], list[str]]


def names(count: int) -> list[str]:
    return [f"c{index}" for index in range(count)]


def table(folder: Path, columns: int, rows: int = ROWS) -> str:
    values = np.random.default_rng(0).random((rows, columns))
    header = ",".join(names(columns))
    np.savetxt(folder / "t.csv", values, fmt="%.6f", delimiter=",", header=header, comments="")
    return "t.csv"


def archive(folder: Path, arrays: int) -> str:
    values = np.random.default_rng(0).random((arrays, ROWS))
    np.savez(folder / "t.npz", **dict(zip(names(arrays), values, strict=True)))
    return "t.npz"


def run_on(write: Callable[[Path, int], str]) -> Case:
    def case(folder: Path, count: int) -> list[str]:
        inputs = "".join(f"in {name}: f32[n]\n" for name in names(count))
        stage = f"parallel i in 0..n {{ y[i] = {' + '.join(f'{it}[i]' for it in names(count))} }}"
        (folder / "sum.gs").write_text(f"{inputs}out y: f32[n]\n{stage}\n")
        return ["run", "sum.gs", "-i", write(folder, count)]

    return case


def eval_on(write: Callable[[Path, int], str]) -> Case:
    return lambda folder, count: ["eval", "+".join(names(count)), "-i", write(folder, count)]


def eval_picks(write: Callable[[Path, int], str]) -> Case:
    def case(folder: Path, count: int) -> list[str]:
        file = write(folder, count)
        return ["eval", "+".join(names(count)), *(f"-i{it}={file}:{it}" for it in names(count))]

    return case


def whole_table(folder: Path, columns: int) -> list[str]:
    return ["eval", "m + 1", "-i", f"m={table(folder, columns)}"]


def long_table(folder: Path, rows: int) -> list[str]:
    return ["eval", "c0 + c1", "-i", table(folder, 4, rows)]


def long_parquet(folder: Path, rows: int) -> list[str]:
    values = np.random.default_rng(0).standard_normal((rows, 4))
    pd.DataFrame(values, columns=names(4)).to_parquet(folder / "t.parquet")
    return ["eval", "+".join(names(4)), "-i", "t.parquet"]


CASES: dict[str, tuple[str, int, Case]] = {
    "csv-run": ("CSV columns bound by name, in `run`", 1000, run_on(table)),
    "csv-eval": ("CSV columns bound by name, in `eval`", 1000, eval_on(table)),
    "npz-run": ("arrays of an `.npz` bound by name, in `run`", 1000, run_on(archive)),
    "npz-eval": ("arrays of an `.npz` bound by name, in `eval`", 1000, eval_on(archive)),
    "csv-picks": ("CSV columns, each with its own `-i`", 1000, eval_picks(table)),
    "csv-whole": ("CSV columns bound as one array", 10_000, whole_table),
    "csv-rows": ("CSV rows of four columns", 100_000, long_table),
    "parquet-rows": ("Parquet rows of four columns", 1_000_000, long_parquet),
}


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_seconds(gpuvm: Path, case: Case, size: int) -> float:
    """The least of a few runs."""
    with tempfile.TemporaryDirectory() as folder:
        command = [str(gpuvm), *case(Path(folder), size), "--tier", "cpu", "-o", "result.npy"]
        times = []
        for _ in range(REPEATS):
            start = children_seconds()
            subprocess.run(command, cwd=folder, check=True)
            times.append(children_seconds() - start)
        return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parent.parent / "target/release/gpuvm"
    parser.add_argument("--gpuvm", type=Path, default=default, help="the command to measure")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    arguments = parser.parse_args()
    print("| Work | 1× | 10× | Ratio |\n|---|--:|--:|--:|")
    for name in arguments.cases or CASES:
        work, size, case = CASES[name]
        small, large = (cpu_seconds(arguments.gpuvm.resolve(), case, size * it) for it in (1, 10))
        print(f"| {size:,} {work} | {small:.3f} | {large:.3f} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
