"""Each benchmark as a script and as CUDA C, with its data and an answer from NumPy."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
RANDOM = np.random.default_rng()


@dataclass
class Workload:
    """The script's one result is `y`. The kernel takes the inputs, `y`, and then `scalars`."""

    name: str
    script: str
    kernel: str
    inputs: dict[str, Array]
    result: Array
    # Whether an answer is right.
    check: Callable[[Array], bool]
    blocks: tuple[int, ...]
    threads: tuple[int, ...] = (256,)
    scalars: list[int] = field(default_factory=list)
    # Arithmetic operations in all, where that is the figure of interest.
    operations: int = 0


def uniform(*shape: int) -> Array:
    return RANDOM.random(shape, dtype=np.float32) + np.float32(0.5)


def formula(operations: int, variables: str, suffix: str, choose: random.Random) -> str:
    """A random tree of + - *. Each has a constant of its own below it, so none can be shared."""
    if operations == 1:
        constant = f"{choose.uniform(0.5, 1.0):.6f}{suffix}"
        return f"({choose.choice(variables)} {choose.choice('+-*')} {constant})"
    left = choose.randrange(operations)
    parts = [
        formula(size, variables, suffix, choose) if size else choose.choice(variables)
        for size in (left, operations - 1 - left)
    ]
    return f"({parts[0]} {choose.choice('+-*' if operations < 16 else '+-')} {parts[1]})"


def elementwise(name: str, operations: int, variables: str, items: int) -> Workload:
    seed = random.random()
    text, in_c = (formula(operations, variables, end, random.Random(seed)) for end in ("", "f"))
    inputs = {f"{v}s": uniform(items) for v in variables}
    head = {v: inputs[f"{v}s"][: 1 << 16] for v in variables}
    return Workload(
        name,
        script="".join(f"in {v}s: f32[n]\n" for v in variables)
        + "out y: f32[n]\nparallel i in 0..n {\n"
        + "".join(f"let {v} = {v}s[i]\n" for v in variables)
        + f"y[i] = {text}\n}}",
        kernel=f"({''.join(f'const float* __restrict__ {v}s, ' for v in variables)}"
        "float* __restrict__ y, int n) { int i = blockIdx.x * 256 + threadIdx.x; if (i < n) {"
        + "".join(f"float {v} = {v}s[i];" for v in variables)
        + f"y[i] = {in_c}; }} }}",
        inputs=inputs,
        result=np.empty(items, np.float32),
        check=lambda y: np.array_equal(y[: 1 << 16], eval(text, {}, head)),
        blocks=(items // 256,),
        scalars=[items],
        operations=operations * items,
    )


def mandelbrot(size: int = 4096, limit: int = 256) -> Workload:
    xs = np.linspace(-2, 0.6, size, dtype=np.float32)
    ys = np.linspace(-1.3, 1.3, size, dtype=np.float32)

    def check(y: Array) -> bool:
        cx, cy = np.meshgrid(xs[::16], ys[::16])
        a, b, turns = np.zeros_like(cx), np.zeros_like(cx), np.zeros(cx.shape, np.int32)
        inside = np.ones(cx.shape, bool)
        with np.errstate(all="ignore"):
            for _ in range(limit):
                inside &= a * a + b * b <= 4
                a, b, turns = a * a - b * b + cx, 2 * a * b + cy, turns + inside
        return np.array_equal(y[::16, ::16], turns)

    return Workload(
        "Mandelbrot",
        script=f"""in xs: f32[w]; in ys: f32[h]; param limit = {limit}; out y: i32[h, w]
            parallel row in 0..h, column in 0..w {{
                let cx = xs[column]; let cy = ys[row]; var a = 0.0; var b = 0.0; var turns = 0
                while turns < limit and a * a + b * b <= 4 {{
                    let t = a * a - b * b + cx; b = 2 * a * b + cy; a = t; turns += 1
                }}
                y[row, column] = turns
            }}""",
        kernel="""(const float* xs, const float* ys, int* y, int w, int h, int limit) {
            int column = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 8 + threadIdx.y;
            if (column >= w || row >= h) return;
            float cx = xs[column], cy = ys[row], a = 0, b = 0; int turns = 0;
            while (turns < limit && a * a + b * b <= 4) {
                float t = a * a - b * b + cx; b = 2 * a * b + cy; a = t; turns++;
            }
            y[row * w + column] = turns; }""",
        inputs={"xs": xs, "ys": ys},
        result=np.empty((size, size), np.int32),
        check=check,
        blocks=(size // 32, size // 8),
        threads=(32, 8),
        scalars=[size, size, limit],
    )


def blur(size: int = 4096, radius: int = 2) -> Workload:
    photo = uniform(size, size, 3)

    def check(y: Array) -> bool:
        padded = np.pad(photo[:80], [(radius, radius), (radius, radius), (0, 0)], mode="edge")
        total, width = np.zeros((64, size, 3), np.float32), 2 * radius + 1
        for dy, dx in np.ndindex(width, width):
            total += padded[dy : dy + 64, dx : dx + size]
        return np.array_equal(y[:64], total / np.float32(width**2))

    return Workload(
        "Blur",
        script=f"""in photo: vec3[h, w]; param radius = {radius}; out y: vec3[h, w]
            parallel row in 0..h, x in 0..w {{
                var sum = vec3(0.0)
                for dy in -radius..=radius {{ for dx in -radius..=radius {{
                    sum += photo[clamp(row + dy, 0, h - 1), clamp(x + dx, 0, w - 1)]
                }} }}
                y[row, x] = sum / (2 * radius + 1) ** 2
            }}""",
        kernel="""(const float3* __restrict__ photo, float3* y, int w, int h, int r) {
            int x = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 8 + threadIdx.y;
            if (x >= w || row >= h) return;
            float3 s = {0, 0, 0};
            for (int dy = -r; dy <= r; dy++) for (int dx = -r; dx <= r; dx++) {
                float3 p = photo[min(max(row + dy, 0), h - 1) * w + min(max(x + dx, 0), w - 1)];
                s.x += p.x; s.y += p.y; s.z += p.z;
            }
            float n = (2 * r + 1) * (2 * r + 1);
            y[row * w + x] = make_float3(s.x / n, s.y / n, s.z / n); }""",
        inputs={"photo": photo},
        result=np.empty_like(photo),
        check=check,
        blocks=(size // 32, size // 8),
        threads=(32, 8),
        scalars=[size, size, radius],
    )


def total(items: int = 1 << 27) -> Workload:
    xs = uniform(items)
    return Workload(
        "Sum",
        script="in xs: f32[n]; out y: f32\nparallel i in 0..n { y += xs[i] }",
        kernel="""(const float4* __restrict__ xs, float* y, int n) {
            float s = 0;
            for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) {
                float4 v = xs[i]; s += (v.x + v.y) + (v.z + v.w);
            }
            for (int d = 16; d; d /= 2) s += __shfl_xor_sync(-1, s, d);
            if (threadIdx.x % 32 == 0) atomicAdd(y, s); }""",
        inputs={"xs": xs},
        result=np.empty((), np.float32),
        check=lambda y: bool(np.isclose(y, xs.sum(dtype=np.float64), rtol=1e-4)),
        blocks=(1056,),
        scalars=[items // 4],
    )


def prospero(path: Path, size: int = 1024) -> Workload:
    lines = [line.split() for line in path.read_text().splitlines() if not line.startswith("#")]
    common = {"var-x": "axis[column]", "var-y": "-axis[row]", "neg": "-{0}", "square": "{0} * {0}"}
    common |= {"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}"}
    in_script = common | {op: op + "({0}, {1})" for op in ("min", "max")}
    in_script |= {"const": "{0}", "sqrt": "sqrt({0})"}
    in_c = common | {op: f"f{op}f" + "({0}, {1})" for op in ("min", "max")}
    in_c |= {"const": "(float){0}", "sqrt": "sqrtf({0})"}
    last = lines[-1][0]
    return Workload(
        "Prospero",
        script="in axis: f32[n]; out y: f32[n, n]\nparallel row in 0..n, column in 0..n {\n"
        + "".join(f"let {v}: f32 = {in_script[op].format(*of)}\n" for v, op, *of in lines)
        + f"y[row, column] = {last}\n}}",
        kernel="(const float* axis, float* y, int n) {"
        "int column = blockIdx.x * 256 + threadIdx.x, row = blockIdx.y;\n"
        + "".join(f"float {v} = {in_c[op].format(*of)};\n" for v, op, *of in lines)
        + f"y[row * n + column] = {last}; }}",
        inputs={"axis": np.linspace(-1, 1, size).astype(np.float32)},
        result=np.empty((size, size), np.float32),
        check=lambda y: int((y < 0).sum()) == 132_033,
        blocks=(size // 256, size),
        scalars=[size],
        operations=sum(op not in ("const", "var-x", "var-y") for _, op, *_ in lines) * size**2,
    )


def workloads(data: Path | None) -> Iterator[Workload]:
    yield elementwise("Straight-line f32", 500, "abcd", 1 << 25)
    yield elementwise("Streaming formula", 4, "ab", 1 << 26)
    yield total()
    yield mandelbrot()
    yield blur()
    if data:
        yield prospero(data / "prospero.vm")
    else:
        print("Prospero is skipped: GPUVM_TEST_DATA is not set.")
