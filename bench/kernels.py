#!/usr/bin/env python3
"""Times both GPU tiers beside the same kernels in CUDA C, on fresh data, and checks every result.

Each time is the best of several, from launch to completion by the host's clock, with the data on
the card. CUDA C is compiled by CuPy with --fmad=false, as gpuvm fuses nothing either.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cupy
import numpy as np
from workloads import Array, Workload, workloads

REPEATS = 7


def run_gpuvm(binary: str, work: Workload, tier: str, folder: Path) -> tuple[float, Array]:
    command = [binary, "run", str(folder / "work.gs"), "--tier", tier, "--stats"]
    command += ["--repeat", str(REPEATS), "-o", f"y={folder / 'y.npy'}"]
    command += [part for name in work.inputs for part in ("-i", f"{name}={folder / name}.npy")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{work.name} failed on {tier}:\n{done.stderr}")
    rows = [line.split() for line in done.stderr.splitlines()]
    milliseconds = sum(float(row[-1]) for row in rows if row[:1] == ["line"] and row[2] == tier)
    return milliseconds / 1e3, np.load(folder / "y.npy")


def run_cuda(work: Workload) -> tuple[float, Array]:
    source = f'extern "C" __global__ void __launch_bounds__(256) run{work.kernel}'
    kernel = cupy.RawKernel(source, "run", options=("--fmad=false",))
    result = cupy.asarray(work.result)
    arguments = (*map(cupy.asarray, work.inputs.values()), result, *map(np.int32, work.scalars))
    times = []
    for _ in range(REPEATS):
        result.fill(0)
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        kernel(work.blocks, work.threads, arguments)
        cupy.cuda.Device().synchronize()
        times.append(time.perf_counter() - start)
    return min(times), result.get()


def measure(binary: str, work: Workload) -> str:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "work.gs").write_text(work.script)
        for input_name, array in work.inputs.items():
            np.save(folder / input_name, array)
        runs = {tier: run_gpuvm(binary, work, tier, folder) for tier in ("interp", "jit")}
    runs["CUDA C"] = run_cuda(work)
    for runner, (_, result) in runs.items():
        if not work.check(result):
            sys.exit(f"{work.name}: {runner} differs from NumPy")
    if runs["interp"][1].tobytes() != runs["jit"][1].tobytes():
        sys.exit(f"{work.name}: the tiers differ")

    interp, jit, cuda = (seconds for seconds, _ in runs.values())
    cells = [work.name, *(f"{seconds * 1e3:.3f}" for seconds in (interp, jit, cuda))]
    cells += [f"{interp / cuda:.2f}", f"{jit / cuda:.2f}"]
    cells += [f"{work.operations / interp / 1e12:.2f}" if work.operations else ""]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the gpuvm command, built with --release")
    parser.add_argument("only", nargs="*", help="words in the names of the workloads to run")
    arguments = parser.parse_args()
    data = os.environ.get("GPUVM_TEST_DATA")

    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), end="\n\n")
    print("| Workload | interp, ms | jit, ms | CUDA C, ms | interp ÷ C | jit ÷ C | interp, Top/s |")
    print("|---|---|---|---|---|---|---|")
    for work in workloads(Path(data) if data else None):
        if not arguments.only or any(word in work.name for word in arguments.only):
            print(measure(arguments.binary, work), flush=True)


if __name__ == "__main__":
    main()
