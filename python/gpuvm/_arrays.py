"""The native module's slow paths, for values that it cannot use as they are.

Nothing here imports PyTorch, CuPy, JAX or pandas: if a value is theirs, they are loaded already.
"""

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _labels, _numbers

Layout = tuple[int, int, list[int], list[int]]
"""An array's address, the bytes in an element, its shape, and its strides in bytes."""


def kind_of(value: Any) -> str:
    """The library that a value is from, or else the protocol to read it by."""
    if type(value) is np.ndarray:
        return "numpy"
    if isinstance(value, np.number | np.bool_) and value.dtype.kind in "biuf":
        return "scalar"
    for library, name in [("torch", "Tensor"), ("cupy", "ndarray"), ("jax", "Array")]:
        if isinstance(value, getattr(sys.modules.get(library), name, ())):
            return library
    if isinstance(value, np.ndarray):
        return "other"
    # A host array with `__array__` may hold what DLPack cannot describe, such as missing values.
    if hasattr(type(value), "__dlpack__") and not (hasattr(value, "__array__") and _on_host(value)):
        return "dlpack"
    return "cuda" if hasattr(value, "__cuda_array_interface__") else "other"


def _on_host(value: Any) -> bool:
    try:
        return bool(value.__dlpack_device__()[0] == 1)
    except (TypeError, BufferError):
        return True


def item(scalar: np.generic) -> tuple[Any, str, int]:
    """A NumPy scalar's value, and its type's kind and size. A long double becomes a `float64`."""
    value = float(scalar) if isinstance(scalar, np.floating) else scalar.item()
    return value, scalar.dtype.kind, min(scalar.itemsize, 8)


def read(value: Any, kind: str | None) -> tuple[NDArray[Any], list[_labels.Axis] | None]:
    """`_numbers.as_numpy(value, kind)`, and the labels of its axes if it has any."""
    if type(value).__module__.startswith("dask") and hasattr(value, "compute"):
        value = value.compute()
    return _numbers.as_numpy(value, kind), _labels.axes_of(value)


def to_host(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Any library's array as a NumPy array of `dtype`. Floats never become integers."""
    kind = kind_of(value)
    if kind == "torch":
        value = value.detach().cpu()
    elif kind == "cupy":
        value = value.get()
    return np.asarray(value).astype(dtype, order="C", casting="same_kind")


def write_changes(target: NDArray[Any], values: NDArray[Any]) -> None:
    """Stores those of `values`, a converted copy of `target`, that a script has changed."""
    bits = f"u{values.itemsize}"
    with np.errstate(all="ignore"):
        before = target.astype(values.dtype)
    is_same = (before.view(bits) == values.view(bits)) | (np.isnan(before) & np.isnan(values))
    np.copyto(target, values, where=~is_same)


def packed(array: NDArray[Any]) -> NDArray[Any]:
    """An aligned, row-major copy in this machine's byte order."""
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def may_overlap(*layouts: Layout) -> bool:
    """Whether two arrays whose extents meet also share a byte. Their memory is not touched."""
    interfaces = (
        {
            "version": 3,
            "data": (address, True),
            "typestr": f"|V{size}",
            "shape": tuple(shape),
            "strides": tuple(strides),
        }
        for address, size, shape, strides in layouts
    )
    first, second = (np.asarray(SimpleNamespace(__array_interface__=it)) for it in interfaces)
    try:
        return bool(np.shares_memory(first, second, 100_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


class TorchExport:
    """A tensor as a DLPack producer that exports from any GPU, with or without a gradient.

    PyTorch keeps its own note of the current GPU, which only it can change.
    """

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor.detach()

    def __dlpack_device__(self) -> Any:
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, **request: Any) -> Any:
        with sys.modules["torch"].cuda.device_of(self.tensor):
            return self.tensor.__dlpack__(**request)


def cupy_empty(like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """For an array that is not on CuPy's current device."""
    with like.device:
        return sys.modules["cupy"].empty(shape, dtype)


def to_jax(result: Any, like: Any) -> Any:
    """Keeps 64-bit types, which JAX would otherwise narrow without a word."""
    jax = sys.modules["jax"]
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
        if isinstance(result, np.ndarray):
            return jax.device_put(result, like.device)
        return jax.dlpack.from_dlpack(result)
