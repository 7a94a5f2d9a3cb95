"""Times runners on workloads. Each runner has a process, so all can compile at once."""

import contextlib
import gc
import importlib
import multiprocessing
import os
import statistics
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from cases import CASES, Draw, Missing
from patterns import PATTERNS

WORKLOADS = CASES | PATTERNS
# How long each measurement goes on repeating its call.
SECONDS = 0.05
CPU_CASES = ["stream", "sum", "options32", "options64"]
# The CPU's workloads have a sixteenth of the items.
CPU_HALVINGS = 4
WARMING_HALVINGS = 10


@dataclass(frozen=True)
class Runner:
    library: str
    options: dict[str, Any] = field(default_factory=dict)
    is_on_cpu: bool = False

    def takes(self, workload: str) -> bool:
        if self.is_on_cpu:
            return workload in CPU_CASES
        is_exact_twin = self.library in ("gpuvm", "cuda") and "fast_math" not in self.options
        return workload in CASES or is_exact_twin


RUNNERS = {
    "jit": Runner("gpuvm", {"tier": "jit"}),
    "jit, fast": Runner("gpuvm", {"tier": "jit", "fast_math": True}),
    "interp": Runner("gpuvm", {"tier": "interp"}),
    "interp, fast": Runner("gpuvm", {"tier": "interp", "fast_math": True}),
    "CUDA C": Runner("cuda"),
    "CUDA C, fast": Runner("cuda", {"fast_math": True}),
    "Dr.Jit": Runner("drjit"),
    "Triton": Runner("triton"),
    "JAX": Runner("jax"),
    "Numba": Runner("numba"),
    "PyTorch": Runner("torch"),
    "cpu": Runner("gpuvm", {"tier": "cpu"}, is_on_cpu=True),
    "numexpr": Runner("numexpr", is_on_cpu=True),
    "NumPy": Runner("numpy", is_on_cpu=True),
}


@dataclass
class Result:
    seconds: float | None = None
    # Why there is no time: "missing", "failed" or "wrong". Else the workload is not written for it.
    fault: str = ""
    bytes_moved: int = 0
    # The sum of the result's words, for the tiers that must agree.
    digest: int | None = None


def median_seconds(call: Callable[[], object]) -> float:
    times: list[float] = []
    while sum(times) < SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def attempt(name: str, workload: str, seed: int, is_timed: bool) -> Result:
    runner = RUNNERS[name]
    module = importlib.import_module(f"runners.with_{runner.library}")
    xp = importlib.import_module("numpy" if runner.is_on_cpu else "cupy")
    # JAX compiles for each size.
    is_whole = is_timed or runner.library == "jax"
    halvings = CPU_HALVINGS * runner.is_on_cpu if is_whole else WARMING_HALVINGS
    case = WORKLOADS[workload][1](Draw(xp, seed, halvings))
    # Not every library waits for CuPy's stream.
    settle = (lambda: None) if runner.is_on_cpu else xp.cuda.Device().synchronize
    settle()
    call = module.prepare(case, **runner.options)
    if call is None:
        return Result()
    settle()
    y = call()
    y = y if isinstance(y, np.ndarray | xp.ndarray) else xp.from_dlpack(y)
    digest = int(y.ravel().view(np.uint32).sum()) if name in ("jit", "interp") else None
    if not case.is_right(y):
        return Result(fault="wrong")
    del y
    return Result(median_seconds(call) if is_timed else None, "", case.bytes_moved, digest)


def run(name: str, workload: str, seed: int, is_timed: bool) -> Result:
    """In the runner's own process."""
    try:
        return attempt(name, workload, seed, is_timed)
    except (ModuleNotFoundError, Missing):
        return Result(fault="missing")
    except Exception:  # noqa: BLE001
        if is_timed:
            traceback.print_exc(limit=-4)
        return Result(fault="failed")
    finally:
        gc.collect()
        if not RUNNERS[name].is_on_cpu:
            with contextlib.suppress(ImportError, RuntimeError):
                importlib.import_module("cupy").get_default_memory_pool().free_all_blocks()


def measure(names: list[str], workloads: list[str], seed: int) -> Iterator[tuple[str, str, Result]]:
    """Once every runner has compiled everything, they take turns on each workload."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    pairs = [(name, workload) for workload in workloads for name in names]
    pairs = [pair for pair in pairs if RUNNERS[pair[0]].takes(pair[1])]
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        for warming in [pools[pair[0]].submit(run, *pair, seed, False) for pair in pairs]:
            warming.exception()
        for name, workload in pairs:
            try:
                yield name, workload, pools[name].submit(run, name, workload, seed, True).result()
            except BrokenExecutor:
                yield name, workload, Result(fault="failed")


def gpu() -> tuple[str, float]:
    """Its name, and the bytes a second that a copy of 2 GiB reads and writes."""
    try:
        cupy = importlib.import_module("cupy")
        name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    except (ImportError, RuntimeError):
        return "no GPU", float("nan")
    source = Draw(cupy, 0).uniform(1 << 29)
    target = source.copy()

    def copy() -> None:
        target.data.copy_from_device_async(source.data, source.nbytes)
        cupy.cuda.Device().synchronize()

    return name, 2 * source.nbytes / median_seconds(copy)
