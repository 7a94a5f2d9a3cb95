"""Workloads that each have one pattern of access or of control flow, and a twin in CUDA C or CuPy.

Their code is in `kernels/patterns/`. They run only on a GPU, and not on gpuvm's other peers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from cases import Case, Draw, Launch, on_host
from formulas import Array

# The blocks of a twin whose threads loop over the items: eight for each multiprocessor of an H100.
STRIDING_BLOCKS = 1056


def pattern(
    name: str,
    draw: Draw,
    inputs: dict[str, Array],
    result: tuple[tuple[int, ...], type],
    answer: Callable[[Any], Array],
    twin: Launch | Callable[[], Array],
    **params: int,
) -> Case:
    """`answer` gives the result's rows that its argument picks."""
    shape, dtype = result
    rows = draw.window(shape[0], 8 if shape[1:] else 4096) if shape else ()
    tolerance = 1e-4 if dtype is np.float32 else 0

    def checked() -> Array:
        return on_host(answer(rows)).astype(np.float64)

    return Case(
        f"patterns/{name}", inputs, params, shape, dtype, rows, checked, tolerance, twin=twin
    )


def line(threads: int, *sizes: int) -> Launch:
    """A row of blocks. The kernel's first size is the number of threads that have work."""
    return (-(-threads // 256),), (256,), [threads, *sizes]


def integers(draw: Draw, end: int, *shape: int, dtype: type = np.int32) -> Array:
    return draw.generator.integers(0, end, shape).astype(dtype)


def histogram(draw: Draw, bins: int = 256) -> Case:
    keys = integers(draw, bins, draw.items(26))

    def answer(rows: slice) -> Array:
        return draw.xp.bincount(keys, minlength=bins)[rows]

    twin = (STRIDING_BLOCKS,), (256,), [len(keys) // 4]
    return pattern("histogram", draw, {"keys": keys}, ((bins,), np.int32), answer, twin, bins=bins)


def scatter(draw: Draw, bits: int) -> Case:
    n, bins = draw.items(25), draw.items(bits)
    keys, x = integers(draw, bins, n), draw.generator.standard_normal(n, dtype=np.float32)

    def answer(rows: slice) -> Array:
        return np.bincount(on_host(keys), on_host(x), bins)[rows]

    inputs, result = {"keys": keys, "x": x}, ((bins,), np.float32)
    return pattern("scatter", draw, inputs, result, answer, line(n), bins=bins)


def transpose(draw: Draw) -> Case:
    n = draw.side(13)
    a, twin = draw.uniform(n, n), ((n // 32, n // 32), (32, 8), [n, n])
    return pattern("transpose", draw, {"a": a}, ((n, n), np.float32), lambda rows: a.T[rows], twin)


def growth(draw: Draw) -> Case:
    n = draw.items(24)
    inputs = {name: draw.generator.random(n, dtype=np.float32) for name in ("start", "rate")}

    def answer(rows: slice) -> Array:
        v, rate = (on_host(array[rows]) for array in inputs.values())
        k = np.zeros(len(v), np.int32)
        for _ in range(200):
            k += v < 50
            v = np.where(v < 50, v * 1.02 + rate * v * 0.1, v)
        return k

    case = pattern("growth", draw, inputs, ((n,), np.int32), answer, line(n))
    # Under fast maths, one fused rounding can change the count.
    case.strays = 0.01
    return case


def short_rows(draw: Draw, width: int = 8) -> Case:
    a = draw.uniform(draw.items(24), width)
    result, twin = ((len(a),), np.float32), line(len(a), width)
    return pattern("row_sums", draw, {"a": a}, result, lambda rows: a[rows].sum(1), twin)


def column_sums(draw: Draw) -> Case:
    a = draw.uniform(draw.side(13), draw.side(13))
    result, ones = ((len(a),), np.float32), draw.xp.ones(len(a), np.float32)
    return pattern(
        "column_sums", draw, {"a": a}, result, lambda rows: a.sum(0)[rows], lambda: ones @ a
    )


def matmul(draw: Draw) -> Case:
    n = draw.side(11)
    a, b, twin = draw.uniform(n, n), draw.uniform(n, n), ((n // 16, n // 16), (16, 16), [n])

    def answer(rows: slice) -> Array:
        return on_host(a[rows]) @ on_host(b)

    return pattern("matmul", draw, {"a": a, "b": b}, ((n, n), np.float32), answer, twin)


def gather(draw: Draw) -> Case:
    table, n = draw.uniform(4096), draw.items(27)
    keys = integers(draw, len(table), n)
    inputs, result = {"table": table, "keys": keys}, ((n,), np.float32)
    return pattern("gather", draw, inputs, result, lambda rows: table[keys[rows]], line(n // 4))


def sparse(draw: Draw) -> Case:
    n = draw.items(22)
    starts = np.append(0, np.cumsum(on_host(integers(draw, 16, n))))
    count = int(starts[-1])
    columns, values, x = integers(draw, n, count), draw.uniform(count), draw.uniform(n)

    def answer(rows: slice) -> Array:
        ends = starts[rows.start : rows.stop + 1]
        own = slice(ends[0], ends[-1])
        totals = np.cumsum([0, *on_host(values[own] * x[columns[own]]).astype(np.float64)])
        return np.diff(totals[ends - ends[0]])

    on_gpu = draw.xp.asarray(starts.astype(np.int32))
    inputs = {"starts": on_gpu, "columns": columns, "values": values, "x": x}
    return pattern("sparse", draw, inputs, ((n,), np.float32), answer, line(n))


def softmax(draw: Draw) -> Case:
    a = draw.uniform(draw.items(16), 1024)

    def of(rows: Array) -> Array:
        powers = draw.xp.exp(rows - rows.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)

    twin = (len(a),), (256,), [a.shape[1]]
    return pattern("softmax", draw, {"a": a}, (a.shape, np.float32), lambda rows: of(a[rows]), twin)


def search(draw: Draw) -> Case:
    edges, x = draw.xp.asarray(np.sort(on_host(draw.uniform(4096)))), draw.uniform(draw.items(26))

    def answer(rows: slice) -> Array:
        return np.searchsorted(on_host(edges), on_host(x[rows]))

    inputs, twin = {"edges": edges, "x": x}, line(len(x), len(edges))
    return pattern("search", draw, inputs, (x.shape, np.int32), answer, twin)


def nearest(draw: Draw) -> Case:
    points, centres = draw.uniform(draw.items(24), 3), draw.uniform(64, 3)

    def answer(rows: slice) -> Array:
        return ((on_host(points[rows])[:, None] - on_host(centres)) ** 2).sum(2).argmin(1)

    inputs, twin = {"points": points, "centres": centres}, line(len(points), len(centres))
    case = pattern("nearest", draw, inputs, ((len(points),), np.int32), answer, twin)
    case.strays = 0.01
    return case


def grey(draw: Draw) -> Case:
    n = draw.side(14)
    photo = draw.xp.tile(integers(draw, 256, n // 16, n, 3, dtype=np.uint8), (16, 1, 1))

    def answer(rows: slice) -> Array:
        return on_host(photo[rows]) @ np.array([77, 150, 29]) // 256

    return pattern("grey", draw, {"photo": photo}, ((n, n), np.uint8), answer, line(n * n))


def life(draw: Draw) -> Case:
    n = draw.side(13)
    cells, twin = integers(draw, 2, n, n, dtype=np.uint8), ((n // 32, n // 8), (32, 8), [n, n])

    def answer(rows: slice) -> Array:
        band = on_host(cells[draw.xp.arange(rows.start - 1, rows.stop + 1) % n])
        three = band[:-2] + band[1:-1] + band[2:]
        around = three + np.roll(three, 1, 1) + np.roll(three, -1, 1)
        return (around == 3) | (around - band[1:-1] == 3)

    return pattern("life", draw, {"cells": cells}, ((n, n), np.uint8), answer, twin)


def laplace(draw: Draw) -> Case:
    m = draw.side(9) - 2
    a, twin = draw.uniform(m + 2, m + 2, m + 2), ((-(-m // 32), -(-m // 8), m), (32, 8), [m])

    def answer(rows: slice) -> Array:
        slab = on_host(a[rows.start : rows.stop + 2])
        around = sum(np.roll(slab, by, axis) for by in (-1, 1) for axis in range(3))
        return (around - 6 * slab)[1:-1, 1:-1, 1:-1]

    return pattern("laplace", draw, {"a": a}, ((m, m, m), np.float32), answer, twin)


def fir(draw: Draw) -> Case:
    signal, taps = draw.uniform(draw.items(26)), draw.uniform(32)
    n = len(signal) - len(taps) + 1

    def answer(rows: slice) -> Array:
        return np.correlate(on_host(signal[rows.start : rows.stop + len(taps) - 1]), on_host(taps))

    inputs = {"signal": signal, "taps": taps}
    return pattern("fir", draw, inputs, ((n,), np.float32), answer, line(n, len(taps)))


def masked_sum(draw: Draw, least: int = 5) -> Case:
    n = draw.items(27)
    price, quantity = draw.uniform(n), integers(draw, 10, n)

    def answer(_: tuple[()]) -> Array:
        return (price * quantity * (quantity >= least)).sum()

    inputs, twin = {"price": price, "quantity": quantity}, ((STRIDING_BLOCKS,), (256,), [n])
    return pattern("masked_sum", draw, inputs, ((), np.float32), answer, twin, least=least)


PATTERNS: dict[str, tuple[str, Callable[[Draw], Case]]] = {
    "histogram": ("Histogram: 2^26 keys, 256 bins", histogram),
    **{
        f"scatter{bits}": (
            f"Float scatter: 2^25 values, 2^{bits} targets",
            partial(scatter, bits=bits),
        )
        for bits in (12, 18, 24)
    },
    "transpose": ("Transpose: 8192²", transpose),
    "growth": ("Short `while` loop: 2^24 items", growth),
    "rows": ("Row sums: 2^24 rows of 8", short_rows),
    "columns": ("Column sums: 8192², beside cuBLAS", column_sums),
    "masked": ("Sum under an `if`: 2^27 items", masked_sum),
    "softmax": ("Softmax: 2^16 rows of 1,024", softmax),
    "gather": ("Gather: 2^27 keys, 4,096 entries", gather),
    "sparse": ("Sparse product: 2^22 rows of 0 to 15", sparse),
    "search": ("Binary search: 2^26 values, 4,096 edges", search),
    "nearest": ("Nearest of 64 centres: 2^24 points", nearest),
    "matmul": ("Matrix product: 2048²", matmul),
    "fir": ("Filter: 2^26 samples, 32 taps", fir),
    "laplace": ("Seven-point stencil: 512³", laplace),
    "grey": ("Colour to grey: 16384² in bytes", grey),
    "life": ("Game of life: 8192² in bytes", life),
}
