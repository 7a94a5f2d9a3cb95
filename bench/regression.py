#!/usr/bin/env python3
"""Symbolic regression beside Operon: held-out error on tables, and exact recovery of laws.

    pip install '.[sklearn]' matplotlib pyoperon
    bench/regression.py run gpuvm runs.jsonl
    bench/regression.py run operon runs.jsonl
    bench/regression.py report runs.jsonl --plot docs/regression.svg

The tables are the CSV files in `GPUVM_TEST_DATA`, whose last columns are the targets.
"""

import argparse
import json
import os
import pickle
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from laws import LAWS
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Predictor = Callable[[Floats], Floats]
# The final model, what to print of it, and the model at each of some earlier times.
Fit = tuple[Predictor, str, Callable[[], list[tuple[float, Predictor]]]]

PRIMITIVES = ["add", "sub", "mul", "div", "square", "sqrt", "exp", "log", "sin", "cos"]
MAX_SIZE = 50
TIMES = [0.125, 0.25, 0.5, 1, 2, 4]
# Single precision resolves no less unexplained variance, so any less counts as this.
FLOOR = 1e-12
# A law counts as recovered with less than this, on rows from wider ranges than it was fitted in.
RECOVERED = 1e-10


def last_before(times: list[float]) -> list[int]:
    return sorted({int(np.searchsorted(times, it, "right")) - 1 for it in TIMES} - {-1})


def with_gpuvm(x: Floats, y: Floats, seconds: int, seed: int) -> Fit:
    from gpuvm.sklearn import SymbolicRegressor

    seen: list[tuple[float, Any, Any]] = []

    class Watched(SymbolicRegressor):
        def _observe(self, front: Any, finisher: Any, seconds: float) -> None:
            seen.append((seconds, front, finisher))

    model = Watched(max_time=seconds, max_size=MAX_SIZE, primitives=PRIMITIVES, random_state=seed)
    model.fit(x, y)

    def finished(seconds: float, front: Any, finisher: Any) -> tuple[float, Predictor]:
        """What a fit that ended then would have given, and when."""
        start = time.perf_counter()
        formula = finisher(front.best)[1].formula
        return seconds + time.perf_counter() - start, lambda x: finisher.problem.values(formula, x)

    def history() -> list[tuple[float, Predictor]]:
        return [finished(*seen[index]) for index in last_before([it[0] for it in seen])]

    return model.predict, model.formula_, history


def with_operon(x: Floats, y: Floats, seconds: int, seed: int) -> Fit:
    from unittest.mock import patch

    import pyoperon
    from pyoperon.sklearn import SymbolicRegressor

    seen: list[tuple[float, Any]] = []
    start = time.perf_counter()

    class Watched(pyoperon.GeneticProgrammingAlgorithm):  # type: ignore[misc]
        def Run(self, random: Any, _: None, *rest: Any) -> None:
            def observe() -> None:
                # A pickle is a copy, which the next generation does not overwrite.
                now = time.perf_counter() - start
                if now > 1.2 * (seen[-1][0] if seen else 0):
                    best = min(self.Individuals[:1000], key=lambda it: it.GetFitness(0))
                    seen.append((now, pickle.loads(pickle.dumps(best.Genotype))))

            super().Run(random, observe, *rest)

    model = SymbolicRegressor(
        allowed_symbols=",".join([*PRIMITIVES, "constant", "variable"]),
        max_length=MAX_SIZE,
        max_time=seconds,
        optimizer_iterations=3,
        generations=10**9,
        max_evaluations=10**15,
        n_threads=os.cpu_count(),
        random_state=seed,
    )
    with patch.object(pyoperon, "GeneticProgrammingAlgorithm", Watched):
        model.fit(x, y)
    # An exception in the callback would end the run in silence.
    assert time.perf_counter() - start >= seconds - 1, "Operon has stopped early"

    def scaled(seconds: float, tree: Any) -> tuple[float, Predictor]:
        slope, offset = pyoperon.FitLeastSquares(model.evaluate_model(tree, x), y)
        return seconds, lambda x: slope * model.evaluate_model(tree, x) + offset

    def history() -> list[tuple[float, Predictor]]:
        return [scaled(*seen[index]) for index in last_before([it[0] for it in seen])]

    return model.predict, model.get_model_string(model.model_), history


def unexplained(predict: Predictor, x: Floats, y: Floats) -> float:
    """1 - R², or 1 for anything worse than the mean."""
    with np.errstate(all="ignore"):
        return float(np.fmin(np.mean((predict(x) - y) ** 2) / np.var(y), 1))


def split(path: Path, seed: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Three quarters of the rows to train on, and the rest."""
    rows = np.random.default_rng(seed).permutation(np.loadtxt(path, delimiter=",", skiprows=1))
    train, test = np.split(rows, [3 * len(rows) // 4])
    return train[:, :-1], train[:, -1], test[:, :-1], test[:, -1]


@contextmanager
def utilisation(is_wanted: bool) -> Iterator[list[int]]:
    """Gives the percentages of time in which the GPU ran a kernel, sampled during the block."""
    samples: list[int] = []
    if not (is_wanted and shutil.which("nvidia-smi")):
        yield samples
        return
    query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    with subprocess.Popen([*query, "-i", "0", "-lms", "100"], stdout=subprocess.PIPE) as process:
        try:
            yield samples
        finally:
            process.terminate()
        samples += [int(it) for it in process.communicate()[0].split() if it.isdigit()]


def run(arguments: argparse.Namespace) -> None:
    fit = {"gpuvm": with_gpuvm, "operon": with_operon}[arguments.runner]
    tables = {path.stem: path for path in sorted(Path(os.environ["GPUVM_TEST_DATA"]).glob("*.csv"))}
    groups = {"tables": list(tables), "laws": list(LAWS)}
    names = [name for it in arguments.only for name in groups.get(it, [it])]
    if arguments.runner == "gpuvm":
        # Opens the GPU, and compiles or loads the kernels.
        fit(*LAWS["Coulomb"].rows(1000, 0), 1, 0)

    for seed in arguments.seeds:
        for name in names:
            if name in tables:
                x, y, *test = split(tables[name], seed)
            else:
                # An approximation fails outside the range that it was fitted in.
                (x, y), test = LAWS[name].rows(1000, seed), [*LAWS[name].rows(1000, 0, wider=0.15)]
            with utilisation(arguments.runner == "gpuvm" and name in tables) as busy:
                start = time.perf_counter()
                predict, formula, history = fit(x, y, 10 if name in tables else 5, seed)
                seconds = time.perf_counter() - start
            curve = [*(history() if name in tables else []), (seconds, predict)]
            errors = [(at, unexplained(model, *test)) for at, model in curve]
            record = {"runner": arguments.runner, "name": name, "seed": seed, "errors": errors}
            with open(arguments.file, "a") as file:
                print(json.dumps(record | {"formula": formula, "busy": busy}), file=file)
            print(f"{arguments.runner} {name} {seed}: {errors[-1][1]:.3g} in {seconds:.2f} s")


Runs = dict[str, dict[str, dict[int, list[list[float]]]]]


def geometric_mean(values: Any) -> float:
    return float(np.exp(np.mean(np.log(np.maximum(values, FLOOR)))))


def report(arguments: argparse.Namespace) -> None:
    runs: Runs = defaultdict(lambda: defaultdict(dict))
    records = [json.loads(line) for line in Path(arguments.file).read_text().splitlines()]
    for record in records:
        runs[record["name"]][record["runner"]][record["seed"]] = record["errors"]
    tables = {name: runs[name] for name in sorted(runs) if name not in LAWS}

    print("| Table | 1 − R², gpuvm | 1 − R², Operon | Ratio | Seconds to match Operon |")
    print("|---|--:|--:|--:|--:|")
    ratios, waits = [], []
    for name, by_runner in tables.items():
        seeds = sorted(by_runner["gpuvm"].keys() & by_runner["operon"].keys())
        ours, theirs = (
            [by_runner[it][seed][-1][1] for seed in seeds] for it in ("gpuvm", "operon")
        )
        ratios.append(geometric_mean(ours) / geometric_mean(theirs))
        own_waits = [
            min(
                (at for at, error in by_runner["gpuvm"][seed] if error <= max(goal, FLOOR)),
                default=np.inf,
            )
            for seed, goal in zip(seeds, theirs, strict=True)
        ]
        waits += own_waits
        scores = " | ".join(f"{geometric_mean(it):.3g}" for it in (ours, theirs))
        print(f"| `{name}` | {scores} | {ratios[-1]:.2g} | {np.median(own_waits):.2f} |")
    if tables:
        print(
            f"| **All** | | | **{np.exp(np.mean(np.log(ratios))):.2g}** | **{np.median(waits):.2f}** |"
        )

    if busy := [np.mean(it["busy"]) for it in records if it["busy"] and it["errors"][-1][0] > 9]:
        print(f"\nThe GPU is busy for {np.median(busy):.0f}% of a whole fit, in the median.")

    for runner in ("gpuvm", "operon"):
        ends = [(name, it[-1][0], it[-1][1]) for name in LAWS for it in runs[name][runner].values()]
        found = [seconds for _, seconds, error in ends if error < RECOVERED]
        missed = [name for name, _, error in ends if error >= RECOVERED]
        if found:
            precise = sum(error < 1e-20 for *_, error in ends)
            print(
                f"\n{runner} recovers {len(found)} of {len(ends)} laws, {precise} of them in f64."
            )
            print(f"The median takes {np.median(found):.2f} s. It misses: {', '.join(missed)}.")
    if arguments.plot:
        plot(tables, arguments.plot)


def plot(tables: Runs, path: str) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, axes = plt.subplots(
        -(-len(tables) // 4), 4, figsize=(11, 5), layout="constrained", sharex=True, squeeze=False
    )
    for panel, (name, by_runner) in zip(axes.flat, tables.items(), strict=False):
        for runner, label, colour in [("gpuvm", "gpuvm", "C0"), ("operon", "Operon", "C1")]:
            for index, errors in enumerate(by_runner[runner].values()):
                seconds, values = np.array(sorted(errors)).T
                panel.loglog(
                    seconds,
                    np.maximum(values, FLOOR),
                    ".-",
                    color=colour,
                    lw=1,
                    label=None if index else label,
                )
        panel.set_title(name)
    axes[0, 0].legend()
    figure.supxlabel("Seconds")
    figure.supylabel("Held-out 1 − R²")
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    runner = commands.add_parser("run", help="append one runner's results to a file")
    runner.add_argument("runner", choices=["gpuvm", "operon"])
    runner.add_argument("file")
    runner.add_argument("--only", nargs="+", default=["tables", "laws"], help="or their names")
    runner.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    runner.set_defaults(command=run)
    reporter = commands.add_parser("report", help="print the tables")
    reporter.add_argument("file")
    reporter.add_argument("--plot", metavar="FILE")
    reporter.set_defaults(command=report)
    arguments = parser.parse_args()
    arguments.command(arguments)


if __name__ == "__main__":
    main()
