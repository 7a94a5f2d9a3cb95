"""JAX under `jit`. It knows the params and sizes when it compiles, as no other runner does."""

import functools
from typing import Any

import formulas
import jax
from cases import Case
from formulas import Array, Library

from runners import Call

jax.config.update("jax_enable_x64", True)


def mandelbrot(xp: Library, re: Array, im: Array, limit: int) -> Array:
    def iteration(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        return formulas.mandelbrot_iteration(re, im, *state)

    zeros = xp.zeros_like(re + im[:, None])
    return jax.lax.fori_loop(
        0, limit, iteration, (zeros, zeros, zeros.astype(xp.int32)), unroll=10
    )[2]


def heat(xp: Library, plate: Array, steps: int) -> Array:
    def step(plate: Array, _: None) -> tuple[Array, Array]:
        inside, change = formulas.heat_step(xp, plate)
        return plate.at[1:-1, 1:-1].set(inside), change

    return jax.lax.scan(step, plate, length=steps)


def nbody(xp: Library, stars: Array, softening: float) -> Array:
    def pull(some: Array) -> Array:
        return formulas.pull(xp, some, stars, softening)

    return jax.lax.map(pull, stars.reshape(-1, min(len(stars), 4096), 4)).reshape(-1, 3)


def monte_carlo(xp: Library, paths: int, seed: int, growth: float, spread: float) -> Array:
    normal = jax.random.normal(jax.random.key(seed), (paths,), xp.float32)
    return formulas.payoffs(xp, normal, growth, spread)


@functools.cache
def compiled(kernel: str, **constants: Any) -> Any:
    function = globals().get(kernel) or getattr(formulas, kernel)
    return jax.jit(functools.partial(function, jax.numpy, **constants))


def prepare(case: Case) -> Call | None:
    if case.kernel == "prospero":
        return None
    function = compiled(case.kernel, **case.constants())
    inputs = {name: jax.dlpack.from_dlpack(array) for name, array in case.inputs.items()}
    return lambda: jax.tree.leaves(jax.block_until_ready(function(**inputs)))[0]
