"""Dr.Jit, with frozen functions so that no call is traced again."""

import functools
from types import SimpleNamespace
from typing import Any

import drjit as dr
import formulas
import numpy as np
from cases import Case
from drjit.cuda import PCG32, Array3f, Array4f, Float, Float64, Int, UInt, UInt64
from formulas import Array, Library
from tape import Tape

from runners import Call

NAMES = ["exp", "log", "sqrt", "sum", "minimum", "maximum"]
LIKE_NUMPY = SimpleNamespace(where=dr.select, **{name: getattr(dr, name) for name in NAMES})


def pixels(side: int) -> tuple[Array, Array]:
    index = dr.arange(Int, side * side)
    return index // side, index % side


def mandelbrot(xp: Library, side: int, re: Array, im: Array, limit: int) -> Array:
    row, column = pixels(side)
    re, im = dr.gather(Float, re, column), dr.gather(Float, im, row)
    return dr.while_loop(
        (dr.zeros(Float, side * side), Float(0), Int(0)),
        lambda a, b, iterations: (iterations < limit) & (a * a + b * b <= 4),
        lambda a, b, iterations: (a * a - b * b + re, 2 * a * b + im, iterations + 1),
    )[2]


def blur(xp: Library, side: int, photo: Array, radius: int) -> Array:
    (row, column), offsets = pixels(side), range(-radius, radius + 1)
    rows, columns = ([dr.clip(it + by, 0, side - 1) for by in offsets] for it in (row, column))
    total = sum(dr.gather(Array3f, photo, y * side + x) for y in rows for x in columns)
    return dr.ravel(total / len(offsets) ** 2)


def heat(xp: Library, side: int, plate: Array, steps: int) -> Array:
    for _ in range(steps):
        row, column = pixels(side)
        is_inside = (dr.minimum(row, column) > 0) & (dr.maximum(row, column) < side - 1)
        index = dr.arange(Int, side * side)
        around = sum(dr.gather(Float, plate, index + by, is_inside) for by in (-side, side, -1, 1))
        following = dr.select(is_inside, around / 4, plate)
        dr.schedule(following)
        dr.eval(dr.max(abs(following - plate)))
        plate = following
    return plate


def nbody(xp: Library, side: int, stars: Array, softening: float) -> Array:
    own = dr.gather(Array4f, stars, dr.arange(UInt, side))

    def iteration(j: Array, pull: Array) -> tuple[Array, Array]:
        star = dr.gather(Array4f, stars, j)
        d = Array3f(star.x - own.x, star.y - own.y, star.z - own.z)
        inverse = dr.rsqrt(softening + dr.squared_norm(d))
        return j + 1, pull + d * (star.w * inverse * inverse * inverse)

    state = dr.zeros(UInt, side), dr.zeros(Array3f, side)
    return dr.ravel(dr.while_loop(state, lambda j, _: j < side, iteration)[1])


def monte_carlo(
    xp: Library, side: int, paths: int, seed: int, growth: float, spread: float
) -> Array:
    streams = dr.arange(UInt64, paths)
    normal = PCG32(1, streams * 0x9E3779B97F4A7C15 + seed, streams).next_float32_normal()
    return dr.sum(dr.maximum(dr.exp(growth + spread * normal) - 1, 0))


def prospero(xp: Library, side: int, axis: Array, tape: Tape) -> Array:
    row, column = pixels(side)
    return tape.evaluate(xp, dr.gather(Float, axis, column), -dr.gather(Float, axis, row))


@functools.cache
def frozen(kernel: str, side: int, /, **constants: Any) -> Any:
    own = globals().get(kernel)
    function = functools.partial(own, side=side) if own else getattr(formulas, kernel)

    bound = functools.partial(function, LIKE_NUMPY, **constants)

    def of_inputs(inputs: dict[str, Array]) -> Array:
        return bound(**inputs)

    # The two sums cannot be frozen, and are quick to trace.
    return of_inputs if kernel in ("total", "monte_carlo") else dr.freeze(of_inputs)


def prepare(case: Case) -> Call:
    function = frozen(case.kernel, (*case.shape, 0)[0], **case.constants())
    real = Float64 if case.dtype is np.float64 else Float
    inputs = {name: real(array.ravel()) for name, array in case.inputs.items()}

    def call() -> Any:
        y = function(inputs)
        dr.eval(y)
        dr.sync_thread()
        return y

    return call
