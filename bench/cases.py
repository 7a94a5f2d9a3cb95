"""The workloads: for each, fresh data and the right answer. Their code is in `kernels/`."""

import importlib
import math
import os
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import formulas
import numpy as np
from formulas import Array, Library
from tape import Tape

KERNELS = Path(__file__).with_name("kernels")
# A kernel's blocks, the threads of each, and the sizes that it takes.
Launch = tuple[tuple[int, ...], tuple[int, ...], list[int]]


class Missing(Exception):
    """Something that a measurement needs is not on this machine."""


def on_host(array: Array) -> Array:
    return array.get() if hasattr(array, "get") else np.asarray(array)


class Draw:
    """Makes a workload's data with CuPy or NumPy. One seed gives each process the same."""

    def __init__(self, xp: Library, seed: int, halvings: int = 0) -> None:
        self.xp, self.halvings = xp, halvings
        self.choose, self.generator = random.Random(seed), xp.random.default_rng(seed)

    def items(self, bits: int) -> int:
        return 1 << max(bits - self.halvings, 8)

    def side(self, bits: int) -> int:
        return 1 << max(bits - self.halvings // 2, 6)

    def uniform(self, *shape: int, dtype: type = np.float32) -> Array:
        """From 0.5 to 1.5."""
        array = self.generator.random(shape, dtype=dtype)
        array += 0.5
        return array

    def axis(self, low: float, high: float, count: int) -> Array:
        return self.xp.asarray(np.linspace(low, high, count).astype(np.float32))

    def window(self, length: int, rows: int) -> slice:
        first = self.choose.randrange(max(length - rows, 0) + 1)
        return slice(first, first + rows)


@dataclass
class Case:
    # The stem of its files in `kernels/`, and the name of each peer's function for it.
    kernel: str
    inputs: dict[str, Array]
    params: dict[str, Any]
    # Those of its result, `y`.
    shape: tuple[int, ...]
    dtype: type
    # The rows of `y` that are checked, and what NumPy makes of them.
    rows: slice | tuple[()]
    answer: Callable[[], Array]
    # The error allowed, as a share of the greatest answer, and the share of values beyond it.
    tolerance: float = 1e-5
    strays: float = 0
    tape: Tape | None = None
    # The least that must pass through memory, where that is what sets the pace.
    bytes_moved: int = field(default=0, kw_only=True)
    # For one of `patterns`: how its CUDA C is launched, or else what CuPy does in its place.
    twin: Launch | Callable[[], Array] | None = field(default=None, kw_only=True)

    def constants(self) -> dict[str, Any]:
        """What its function in `formulas` takes, beside the inputs."""
        return self.params | ({"tape": self.tape} if self.tape else {})

    def blank(self) -> Array:
        """Room for the result, which shows any element that is left unwritten."""
        first = next(iter(self.inputs.values()), None)
        xp = np if isinstance(first, np.ndarray) else importlib.import_module("cupy")
        marks: dict[type, float] = {np.int32: -1, np.uint8: 255}
        return xp.full(self.shape, marks.get(self.dtype, np.nan), self.dtype)

    def script(self) -> str:
        text = (KERNELS / f"{self.kernel}.gs").read_text()
        text = text.replace("f32", "f64") if self.dtype is np.float64 else text
        return self.tape.fill(text, "let") if self.tape else text

    def cuda(self) -> str:
        text = "".join((KERNELS / name).read_text() for name in ("block.cuh", f"{self.kernel}.cu"))
        text = f"using T = {'double' if self.dtype is np.float64 else 'float'};\n{text}"
        return self.tape.fill(text, "float", "f") if self.tape else text

    def is_right(self, y: Array) -> bool:
        with np.errstate(all="ignore"):
            answer = self.answer()
        error = abs(on_host(y.reshape(self.shape)[self.rows]) - answer)
        return bool(np.mean(~(error <= self.tolerance * np.max(abs(answer)))) <= self.strays)


def elementwise(
    kernel: str, draw: Draw, inputs: dict[str, Array], tape: Tape | None = None, **params: float
) -> Case:
    first = next(iter(inputs.values()))
    rows, extra = draw.window(len(first), 1 << 14), {"tape": tape} if tape else {}

    def answer() -> Array:
        columns = (on_host(array[rows]).astype(np.float64) for array in inputs.values())
        return getattr(formulas, kernel)(np, *columns, **params, **extra)

    tolerance = 1e-12 if first.dtype == np.float64 else 1e-5
    return Case(
        kernel, inputs, params, first.shape, first.dtype.type, rows, answer, tolerance, tape=tape
    )


def stream(draw: Draw) -> Case:
    case = elementwise("stream", draw, {name: draw.uniform(draw.items(28)) for name in "ab"})
    case.bytes_moved = 3 * case.inputs["a"].nbytes
    return case


def total(draw: Draw) -> Case:
    a = draw.uniform(draw.items(30))

    def answer() -> Array:
        return on_host(a.reshape(256, -1).sum(1, dtype=np.float64)).sum()

    return Case("total", {"a": a}, {}, (), np.float32, (), answer, bytes_moved=a.nbytes)


def black_scholes(draw: Draw, dtype: type = np.float32, bits: int = 27) -> Case:
    names = ["spot", "strike", "years"]
    inputs = {name: draw.uniform(draw.items(bits), dtype=dtype) for name in names}
    return elementwise("black_scholes", draw, inputs, rate=0.02, volatility=0.3)


def straight(draw: Draw) -> Case:
    inputs = {name: draw.uniform(draw.items(26)) for name in ("xa", "xb")}
    return elementwise("straight", draw, inputs, Tape.draw(500, draw.choose))


def mandelbrot(draw: Draw, limit: int = 500) -> Case:
    side, shift = draw.side(12), draw.choose.uniform(0, 0.01)
    re, im = draw.axis(shift - 2, shift + 0.6, side), draw.axis(shift - 1.3, shift + 1.3, side)
    rows = draw.window(side, 8)

    def answer() -> Array:
        return formulas.mandelbrot(np, on_host(re), on_host(im[rows]), limit)

    # Near the set's edge, one fused rounding changes the count.
    inputs, params = {"re": re, "im": im}, {"limit": limit}
    return Case("mandelbrot", inputs, params, (side, side), np.int32, rows, answer, 0, 0.05)


def stencil(kernel: str, draw: Draw, name: str, grid: Array, **param: int) -> Case:
    """The one param is also how many rows away a value can matter."""
    rows, (reach,) = draw.window(len(grid), 8), param.values()
    first = max(rows.start - reach, 0)

    def answer() -> Array:
        around = getattr(formulas, kernel)(np, on_host(grid[first : rows.stop + reach]), reach)
        return around[rows.start - first : rows.stop - first]

    return Case(kernel, {name: grid}, param, grid.shape, np.float32, rows, answer)


def blur(draw: Draw) -> Case:
    return stencil("blur", draw, "photo", draw.uniform(draw.side(13), draw.side(13), 3), radius=2)


def heat(draw: Draw) -> Case:
    return stencil("heat", draw, "plate", draw.uniform(draw.side(13), draw.side(13)), steps=20)


def nbody(draw: Draw, softening: float = 0.01) -> Case:
    stars = draw.uniform(max(draw.side(16), 256), 4)
    rows = draw.window(len(stars), 16)

    def answer() -> Array:
        wide = on_host(stars).astype(np.float64)
        return formulas.pull(np, wide[rows], wide, softening)

    params, shape = {"softening": softening}, (len(stars), 3)
    return Case("nbody", {"stars": stars}, params, shape, np.float32, rows, answer, 1e-3)


def monte_carlo(draw: Draw, growth: float = 0.03, spread: float = 0.2) -> Case:
    """Each peer has its own generator, so the answer is the closed form, to six standard errors."""
    paths, d = draw.items(28), growth / spread
    above, below = ((1 + math.erf(x / math.sqrt(2))) / 2 for x in (d + spread, d))
    answer = np.float64(paths * (math.exp(growth + spread**2 / 2) * above - below))
    params = {"paths": paths, "seed": draw.choose.getrandbits(31)}
    floats = {"growth": growth, "spread": spread}
    tolerance = 6 * 1.41 / math.sqrt(paths)
    return Case("monte_carlo", {}, params | floats, (), np.float32, (), lambda: answer, tolerance)


def prospero(draw: Draw) -> Case:
    path = Path(os.environ.get("GPUVM_TEST_DATA", "")) / "prospero.vm"
    if not path.exists():
        raise Missing("GPUVM_TEST_DATA names no folder with prospero.vm")
    tape, side = Tape.read(path), draw.side(10)
    axis, rows = draw.axis(-1, 1, side), draw.window(side, 4)

    def answer() -> Array:
        return tape.evaluate(np, on_host(axis), -on_host(axis)[rows, None])

    return Case("prospero", {"axis": axis}, {}, (side, side), np.float32, rows, answer, tape=tape)


# By the name that the command takes: a title, and how to make it.
CASES: dict[str, tuple[str, Callable[[Draw], Case]]] = {
    "stream": ("Streaming formula", stream),
    "sum": ("Sum", total),
    "options32": ("Black–Scholes, f32", black_scholes),
    "options64": ("Black–Scholes, f64", lambda draw: black_scholes(draw, np.float64, 26)),
    "straight": ("500 operations", straight),
    "mandelbrot": ("Mandelbrot", mandelbrot),
    "blur": ("Blur", blur),
    "heat": ("Heat", heat),
    "nbody": ("N-body", nbody),
    "montecarlo": ("Monte Carlo", monte_carlo),
    "prospero": ("Prospero", prospero),
}
