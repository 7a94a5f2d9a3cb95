"""The twins in CUDA C, compiled and launched by CuPy."""

import functools
from typing import Any

import cupy
import numpy as np
from cases import Case, Launch

from runners import Call


@functools.cache
def kernel_of(source: str, fast_math: bool) -> Any:
    # Unlike `RawKernel`, which always flushes subnormals, this passes on only the options given.
    option = "--use_fast_math" if fast_math else "--fmad=false"
    image, _ = cupy.cuda.compiler.compile_using_nvrtc(source, (option,))
    module = cupy.cuda.function.Module()
    module.load(image)
    return module.get_function("run")


def launch_for(case: Case) -> Launch:
    if isinstance(case.twin, tuple):
        return case.twin
    first = next(iter(case.inputs.values()), None)
    packs = 0 if first is None else first.nbytes // 16
    if not case.shape:
        blocks = 32 * cupy.cuda.Device().attributes["MultiProcessorCount"]
        return (blocks,), (256,), [packs] if packs else []
    h, w = (*case.shape, 1)[:2]
    match case.kernel:
        case "stream" | "black_scholes":
            return (-(-packs // 256),), (256,), [packs]
        case "mandelbrot" | "blur":
            return (w // 32, h // 8), (32, 8), [h, w]
        case "heat":
            return (-(-w // 256), h // 8), (256,), [h, w]
        case "prospero":
            return (-(-w // 256), h), (256,), [w]
    return (h // 256,), (256,), [h]


def prepare(case: Case, fast_math: bool = False) -> Call:
    y, wait = case.blank(), cupy.cuda.get_current_stream().synchronize
    if callable(twin := case.twin):
        return lambda: (twin(), wait())[0]
    kernel, (blocks, threads, sizes) = kernel_of(case.cuda(), fast_math), launch_for(case)
    real = np.float64 if case.dtype is np.float64 else np.float32
    params = [real(it) if isinstance(it, float) else np.int32(it) for it in case.params.values()]
    arguments = (*case.inputs.values(), y, *map(np.int32, sizes), *params)

    def call() -> Any:
        if not case.shape or "bins" in case.params:
            y.data.memset_async(0, y.nbytes)
        kernel(blocks, threads, arguments)
        wait()
        return y

    if case.kernel != "heat":
        return call
    spare, change, scalars = case.blank(), cupy.zeros((), np.float32), arguments[2:4]

    def step_by_step() -> Any:
        heat, following = y, spare
        for plate in (heat, following):
            plate.data.copy_from_device_async(case.inputs["plate"].data, plate.nbytes)
        for _ in range(case.params["steps"]):
            change.data.memset_async(0, change.nbytes)
            kernel(blocks, threads, (heat, following, change, *scalars))
            heat, following = following, heat
        wait()
        return heat

    return step_by_step
