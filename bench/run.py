#!/usr/bin/env python3
"""Times gpuvm beside its peers on fresh random data, checks every result, and prints tables.

It needs gpuvm's Python package and NumPy, and for a GPU CuPy. A peer that is not installed is
reported as missing. The status is 1 if gpuvm fails, gives a wrong result, or differs between tiers.
"""

import argparse
import random
import subprocess
import sys
import time
from pathlib import Path

from measure import RUNNERS, WORKLOADS, gpu, measure
from report import Report, paste

HERE = Path(__file__).resolve().parent
LIBRARIES = sorted({runner.library for runner in RUNNERS.values()})
TIERS = ["jit", "interp", "cpu"]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only",
        nargs="*",
        metavar="NAME",
        help=f"keep to these workloads ({', '.join(WORKLOADS)}, dynamic)"
        f" or these runners ({', '.join(LIBRARIES + TIERS)})",
    )
    parser.add_argument(
        "--binaries",
        type=Path,
        default=HERE.parent / "target/release",
        help="the folder of gpuvm and gpuvm-bench, for code that is new on every call",
    )
    parser.add_argument("--docs", type=Path, help="update performance.md and its chart there")
    arguments = parser.parse_args()
    for name in set(arguments.only) - {*WORKLOADS, "dynamic", *LIBRARIES, *TIERS}:
        parser.error(f"there is no workload or runner `{name}`")
    return arguments


def faults(report: Report) -> list[str]:
    found = [
        f"{name} on {workload}: {result.fault}"
        for name, results in report.results.items()
        for workload, result in results.items()
        if RUNNERS[name].library == "gpuvm" and result.fault in ("failed", "wrong")
    ]
    for workload in WORKLOADS:
        if len({report.result(tier, workload).digest for tier in TIERS} - {None}) > 1:
            found.append(f"the tiers differ on {workload}")
    return found


def main() -> None:
    arguments, start = parse(), time.perf_counter()
    only = set(arguments.only)
    names = [name for name, it in RUNNERS.items() if only & {it.library, it.options.get("tier")}]
    workloads = [name for name in [*WORKLOADS, "dynamic"] if name in only]
    workloads = workloads or [*WORKLOADS, *([] if names else ["dynamic"])]

    report, kernels = Report(*gpu()), [name for name in workloads if name in WORKLOADS]
    for name, workload, result in measure(names or list(RUNNERS), kernels, random.getrandbits(32)):
        report.results.setdefault(name, {})[workload] = result
        progress = f"{workload}, {name}: {report.time(name)(workload)}"
        print(f"[{time.perf_counter() - start:5.1f} s] {progress}", file=sys.stderr)
    sections, found = report.sections(), faults(report)
    if "dynamic" in workloads:
        command = [sys.executable, str(HERE / "dynamic.py"), str(arguments.binaries)]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        sections["dynamic"] = done.stdout.strip()
        found += ["dynamic.py failed"] if done.returncode else []

    print(*filter(None, sections.values()), sep="\n\n")
    if arguments.docs:
        paste(arguments.docs / "performance.md", sections)
        if report.ratios("jit", "CUDA C"):
            report.draw(arguments.docs / "performance.svg")
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
