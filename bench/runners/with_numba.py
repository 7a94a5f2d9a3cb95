"""Numba's CUDA target. Each kernel takes the inputs, the result and the params."""

import math
from typing import Any

import numpy as np
from cases import Case
from formulas import Array

from runners import Call

# Numba's CUDA target still uses this name, which NumPy 2.5 has dropped.
vars(np).setdefault("row_stack", np.vstack)

from numba import config, cuda, float32, uint64

config.CUDA_LOW_OCCUPANCY_WARNINGS = False


@cuda.jit
def stream(a: Array, b: Array, y: Array) -> None:
    for i in range(cuda.grid(1), len(y), cuda.gridsize(1)):
        y[i] = (float32(2.5) * a[i] + b[i]) * (a[i] - b[i])


@cuda.jit(device=True)
def add_over_warp(y: Array, value: float) -> None:
    for lanes in (16, 8, 4, 2, 1):
        value += cuda.shfl_xor_sync(-1, value, lanes)
    if cuda.laneid == 0:
        cuda.atomic.add(y, 0, value)


@cuda.jit
def total(a: Array, y: Array) -> None:
    own = float32(0)
    for i in range(cuda.grid(1), len(a), cuda.gridsize(1)):
        own += a[i]
    add_over_warp(y, own)


@cuda.jit(device=True)
def normal_cdf(d: Any, y: Array) -> Any:
    """A literal is an f64, so each is cast to the type of `y`."""
    real = y.dtype.type
    k = real(1) / (real(1) + real(0.2316419) * abs(d))
    series = real(1.781477937) + k * (real(-1.821255978) + k * real(1.330274429))
    series = k * (real(0.31938153) + k * (real(-0.356563782) + k * series))
    tail = real(0.3989422804014327) * math.exp(real(-0.5) * d * d) * series
    return real(1) - tail if d > 0 else tail


@cuda.jit
def black_scholes(
    spot: Array, strike: Array, years: Array, y: Array, rate: float, volatility: float
) -> None:
    drift = rate + y.dtype.type(0.5) * volatility * volatility
    for i in range(cuda.grid(1), len(y), cuda.gridsize(1)):
        spread = volatility * math.sqrt(years[i])
        d = (math.log(spot[i] / strike[i]) + drift * years[i]) / spread
        paid = strike[i] * math.exp(-rate * years[i]) * normal_cdf(d - spread, y)
        y[i] = spot[i] * normal_cdf(d, y) - paid


@cuda.jit
def mandelbrot(re: Array, im: Array, y: Array, limit: int) -> None:
    column, row = cuda.grid(2)
    c_re, c_im, a, b, iterations = re[column], im[row], float32(0), float32(0), 0
    while iterations < limit and a * a + b * b <= float32(4):
        a, b, iterations = a * a - b * b + c_re, float32(2) * a * b + c_im, iterations + 1
    y[row, column] = iterations


@cuda.jit
def blur(photo: Array, y: Array, radius: int) -> None:
    column, row = cuda.grid(2)
    h, w, _ = y.shape
    red = green = blue = float32(0)
    for dy in range(-radius, radius + 1):
        for dx in range(-radius, radius + 1):
            pixel = photo[min(max(row + dy, 0), h - 1), min(max(column + dx, 0), w - 1)]
            red, green, blue = red + pixel[0], green + pixel[1], blue + pixel[2]
    count, pixel = float32((2 * radius + 1) ** 2), y[row, column]
    pixel[0], pixel[1], pixel[2] = red / count, green / count, blue / count


@cuda.jit
def heat(plate: Array, y: Array, change: Array) -> None:
    x, row = cuda.grid(2)
    here = v = plate[row, x]
    if 0 < row < y.shape[0] - 1 and 0 < x < y.shape[1] - 1:
        around = plate[row - 1, x] + plate[row + 1, x] + plate[row, x - 1] + plate[row, x + 1]
        v = around * float32(0.25)
    y[row, x] = v
    if abs(v - here) > change[0]:
        cuda.atomic.max(change, 0, abs(v - here))


@cuda.jit
def nbody(stars: Array, y: Array, softening: float) -> None:
    for i in range(cuda.grid(1), len(y), cuda.gridsize(1)):
        own_x, own_y, own_z = stars[i, 0], stars[i, 1], stars[i, 2]
        pull_x = pull_y = pull_z = float32(0)
        for j in range(len(stars)):
            dx, dy, dz = stars[j, 0] - own_x, stars[j, 1] - own_y, stars[j, 2] - own_z
            inverse = cuda.libdevice.rsqrtf(softening + dx * dx + dy * dy + dz * dz)
            scale = stars[j, 3] * inverse * inverse * inverse
            pull_x, pull_y, pull_z = pull_x + dx * scale, pull_y + dy * scale, pull_z + dz * scale
        y[i, 0], y[i, 1], y[i, 2] = pull_x, pull_y, pull_z


@cuda.jit
def monte_carlo(y: Array, paths: int, seed: int, growth: float, spread: float) -> None:
    """Numba's own generators take seconds to seed, so this hashes a path's number: SplitMix64."""
    own, scale = float32(0), float32(2**-24)
    for path in range(cuda.grid(1), paths, cuda.gridsize(1)):
        z = uint64(path + seed) * uint64(0x9E3779B97F4A7C15)
        z = (z ^ z >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
        z = (z ^ z >> uint64(27)) * uint64(0x94D049BB133111EB)
        z ^= z >> uint64(31)
        first, second = float32(z >> uint64(40)) * scale, float32(z & uint64(0xFFFFFF)) * scale
        radius = math.sqrt(float32(-2) * math.log(float32(1) - first))
        normal = radius * math.cos(float32(math.tau) * second)
        own += max(math.exp(growth + spread * normal) - float32(1), float32(0))
    add_over_warp(y, own)


def prepare(case: Case) -> Call | None:
    if case.tape:
        return None
    result = case.blank().reshape(case.shape or 1)
    owners = [*case.inputs.values(), result, result.copy(), result.ravel()[:1].copy()]
    *inputs, y, spare, change = (cuda.as_cuda_array(array, sync=False) for array in owners)
    real = np.float64 if case.dtype is np.float64 else np.float32
    params = [real(it) if isinstance(it, float) else np.int32(it) for it in case.params.values()]
    kernel = globals()[case.kernel]
    if case.kernel in ("mandelbrot", "blur", "heat"):
        launch = kernel[(case.shape[1] // 32, case.shape[0] // 8), (32, 8)]
    else:
        launch = kernel[4224 if case.shape else 1056, 256]

    def call() -> Any:
        if not case.shape:
            result.data.memset_async(0, result.nbytes)
        launch(*inputs, y, *params)
        cuda.synchronize()
        return result

    def step_by_step() -> Any:
        plate = inputs[0]
        for step in range(case.params["steps"]):
            owners[-1].data.memset_async(0, 4)
            following = (y, spare)[step % 2]
            launch(plate, following, change)
            plate = following
        cuda.synchronize()
        return result if plate is y else owners[-2]

    return step_by_step if case.kernel == "heat" else call
