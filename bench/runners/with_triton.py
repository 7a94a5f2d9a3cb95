"""Triton. Each kernel takes the inputs, the result, its first size and the params."""

from typing import Any

import torch
import triton
import triton.language as tl
from cases import Case

from runners import Call


@triton.jit
def stream(a: tl.tensor, b: tl.tensor, y: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    p, q = tl.load(a + i, i < n), tl.load(b + i, i < n)
    tl.store(y + i, (2.5 * p + q) * (p - q), i < n)


@triton.jit
def total(a: tl.tensor, y: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    sums = tl.zeros([BLOCK], tl.float32)
    for first in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        i = first + tl.arange(0, BLOCK)
        sums += tl.load(a + i, i < n, 0.0)
    tl.atomic_add(y, tl.sum(sums))


@triton.jit
def normal_cdf(d: tl.tensor) -> tl.tensor:
    k = 1 / (1 + 0.2316419 * tl.abs(d))
    series = 1.781477937 + k * (-1.821255978 + k * 1.330274429)
    series = k * (0.31938153 + k * (-0.356563782 + k * series))
    tail = 0.3989422804014327 * tl.exp(-0.5 * d * d) * series
    return tl.where(d > 0, 1 - tail, tail)


@triton.jit
def black_scholes(
    spots: tl.tensor,
    strikes: tl.tensor,
    terms: tl.tensor,
    y: tl.tensor,
    n: tl.tensor,
    # A float that is passed at run time would be rounded to f32.
    rate: tl.constexpr,
    volatility: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    spot, strike = tl.load(spots + i, i < n), tl.load(strikes + i, i < n)
    years = tl.load(terms + i, i < n)
    spread = volatility * tl.sqrt(years)
    d = (tl.log(spot / strike) + (rate + 0.5 * volatility * volatility) * years) / spread
    price = spot * normal_cdf(d) - strike * tl.exp(-rate * years) * normal_cdf(d - spread)
    tl.store(y + i, price, i < n)


@triton.jit
def mandelbrot(
    re: tl.tensor, im: tl.tensor, y: tl.tensor, n: tl.tensor, limit: tl.tensor, BLOCK: tl.constexpr
) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    c_re, c_im = tl.load(re + i % n), tl.load(im + i // n)
    a, b = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    iterations, iteration = tl.zeros([BLOCK], tl.int32), 0
    while (iteration < limit) & (tl.max(iterations) == iteration):
        for _ in tl.static_range(8):
            iterations += (a * a + b * b <= 4).to(tl.int32)
            a, b = a * a - b * b + c_re, 2 * a * b + c_im
        iteration += 8
    tl.store(y + i, tl.minimum(iterations, limit))


@triton.jit
def blur(
    photo: tl.tensor, y: tl.tensor, n: tl.tensor, radius: tl.tensor, BLOCK: tl.constexpr
) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row, column, sums = i // 3 // n, i // 3 % n, tl.zeros([BLOCK], tl.float32)
    for dy in range(-radius, radius + 1):
        line = tl.minimum(tl.maximum(row + dy, 0), n - 1) * n * 3 + i % 3
        for dx in range(-radius, radius + 1):
            sums += tl.load(photo + (line + 3 * tl.minimum(tl.maximum(column + dx, 0), n - 1)))
    tl.store(y + i, sums / ((2 * radius + 1) * (2 * radius + 1)))


@triton.jit
def heat(
    plate: tl.tensor, y: tl.tensor, n: tl.tensor, change: tl.tensor, BLOCK: tl.constexpr
) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_inside = (i >= n) & (i < n * n - n) & (i % n > 0) & (i % n < n - 1)
    here = tl.load(plate + i)
    v = tl.load(plate + i - n, i >= n) + tl.load(plate + i + n, i < n * n - n)
    v = (v + tl.load(plate + i - 1, is_inside) + tl.load(plate + i + 1, is_inside)) / 4
    v = tl.where(is_inside, v, here)
    tl.store(y + i, v)
    tl.atomic_max(change, tl.max(tl.abs(v - here)), sem="relaxed")


@triton.jit
def nbody(
    stars: tl.tensor, y: tl.tensor, n: tl.tensor, softening: tl.tensor, BLOCK: tl.constexpr
) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    own_x, own_y = tl.load(stars + 4 * i), tl.load(stars + 4 * i + 1)
    own_z, pull_x = tl.load(stars + 4 * i + 2), tl.zeros([BLOCK], tl.float32)
    pull_y, pull_z = pull_x, pull_x
    for j in tl.range(n, loop_unroll_factor=8):
        star = stars + 4 * j
        dx, dy, dz = tl.load(star) - own_x, tl.load(star + 1) - own_y, tl.load(star + 2) - own_z
        inverse = tl.rsqrt(softening + dx * dx + dy * dy + dz * dz)
        scale = tl.load(star + 3) * inverse * inverse * inverse
        pull_x, pull_y, pull_z = pull_x + dx * scale, pull_y + dy * scale, pull_z + dz * scale
    tl.store(y + 3 * i, pull_x)
    tl.store(y + 3 * i + 1, pull_y)
    tl.store(y + 3 * i + 2, pull_z)


@triton.jit
def monte_carlo(
    y: tl.tensor,
    n: tl.tensor,
    paths: tl.tensor,
    seed: tl.tensor,
    growth: tl.tensor,
    spread: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    sums = tl.zeros([BLOCK], tl.float32)
    for first in range(tl.program_id(0) * BLOCK, paths, tl.num_programs(0) * BLOCK):
        path = first + tl.arange(0, BLOCK)
        payoff = tl.maximum(tl.exp(growth + spread * tl.randn(seed, path)) - 1, 0.0)
        sums += tl.where(path < paths, payoff, 0.0)
    tl.atomic_add(y, tl.sum(sums))


BLOCKS = {"total": 4096, "mandelbrot": 128, "nbody": 128, "heat": 2048, "blur": 512}


def prepare(case: Case) -> Call | None:
    if case.tape:
        return None
    inputs = [torch.from_dlpack(array) for array in case.inputs.values()]
    y, block = torch.from_dlpack(case.blank()), BLOCKS.get(case.kernel, 1024)
    n = len(y) if case.shape else sum(map(len, inputs))
    programs = (
        triton.cdiv(n if case.kernel == "nbody" else y.numel(), block) if case.shape else 2112
    )
    kernel, spare, change = globals()[case.kernel][(programs,)], y.clone(), y.new_zeros(1)

    def call() -> Any:
        if not case.shape:
            y.zero_()
        kernel(*inputs, y, n, *case.params.values(), block)
        torch.cuda.synchronize()
        return y

    def step_by_step() -> Any:
        plate = inputs[0]
        for step in range(case.params["steps"]):
            following = (y, spare)[step % 2]
            kernel(plate, following, n, change.zero_(), block)
            plate = following
        torch.cuda.synchronize()
        return plate

    return step_by_step if case.kernel == "heat" else call
