"""The workloads as whole-array code, for any library that spells things as NumPy does.

On a sample of the data, NumPy's results are also the answers that every runner is checked against.
"""

from typing import Any

from tape import Tape

# An array of any library, and the module that holds its functions.
Array = Any
Library = Any


def stream(xp: Library, a: Array, b: Array) -> Array:
    return (2.5 * a + b) * (a - b)


def total(xp: Library, a: Array) -> Array:
    return xp.sum(a)


def normal_cdf(xp: Library, d: Array) -> Array:
    k = 1 / (1 + 0.2316419 * abs(d))
    series = 1.781477937 + k * (-1.821255978 + k * 1.330274429)
    series = k * (0.31938153 + k * (-0.356563782 + k * series))
    tail = 0.3989422804014327 * xp.exp(-0.5 * d * d) * series
    return xp.where(d > 0, 1 - tail, tail)


def black_scholes(
    xp: Library, spot: Array, strike: Array, years: Array, rate: float, volatility: float
) -> Array:
    spread = volatility * xp.sqrt(years)
    d = (xp.log(spot / strike) + (rate + 0.5 * volatility * volatility) * years) / spread
    return spot * normal_cdf(xp, d) - strike * xp.exp(-rate * years) * normal_cdf(xp, d - spread)


def mandelbrot_iteration(
    re: Array, im: Array, a: Array, b: Array, iterations: Array
) -> tuple[Array, ...]:
    """A point that has escaped only grows, or becomes NaN, so it counts no further."""
    return a * a - b * b + re, 2 * a * b + im[:, None], iterations + (a * a + b * b <= 4)


def mandelbrot(xp: Library, re: Array, im: Array, limit: int) -> Array:
    zeros = xp.zeros_like(re + im[:, None])
    state: tuple[Array, ...] = (zeros, zeros, xp.zeros_like(zeros, dtype=xp.int32))
    for _ in range(limit):
        state = mandelbrot_iteration(re, im, *state)
    return state[2]


def blur(xp: Library, photo: Array, radius: int) -> Array:
    (h, w, _), width = photo.shape, 2 * radius + 1
    tall = xp.concatenate([photo[:1]] * radius + [photo] + [photo[-1:]] * radius, 0)
    padded = xp.concatenate([tall[:, :1]] * radius + [tall] + [tall[:, -1:]] * radius, 1)
    shifted = (padded[y : y + h, x : x + w] for y in range(width) for x in range(width))
    return sum(shifted) / width**2


def heat_step(xp: Library, heat: Array) -> tuple[Array, Array]:
    """The inside of the plate a step later, and its greatest change."""
    inside = (heat[:-2, 1:-1] + heat[2:, 1:-1] + heat[1:-1, :-2] + heat[1:-1, 2:]) / 4
    return inside, xp.max(abs(inside - heat[1:-1, 1:-1]))


def heat(xp: Library, plate: Array, steps: int) -> Array:
    plate = xp.asarray(plate, copy=True)
    for _ in range(steps):
        plate[1:-1, 1:-1], _ = heat_step(xp, plate)
    return plate


def pull(xp: Library, some: Array, stars: Array, softening: float) -> Array:
    """The pull of all the stars on some of them."""
    x, y, z = (stars[:, axis] - some[:, axis, None] for axis in range(3))
    inverse = 1 / xp.sqrt(softening + x * x + y * y + z * z)
    scale = stars[:, 3] * inverse * inverse * inverse
    return xp.stack([xp.sum(d * scale, 1) for d in (x, y, z)], 1)


def payoffs(xp: Library, normal: Array, growth: float, spread: float) -> Array:
    return xp.sum(xp.clip(xp.exp(growth + spread * normal) - 1, 0, None))


def straight(xp: Library, xa: Array, xb: Array, tape: Tape) -> Array:
    return tape.evaluate(xp, xa, xb)


def prospero(xp: Library, axis: Array, tape: Tape) -> Array:
    """Broadcasting computes what depends on only a row or a column once for it."""
    return tape.evaluate(xp, axis[None, :], -axis[:, None])
