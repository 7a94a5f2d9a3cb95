"""Lists, pandas, Arrow and Polars values as NumPy arrays, with no value changed on the way.

`np.asarray` alone will not do: it makes floats of integers that stand beside a float or a missing
value, which rounds those beyond 2^53, and it leaves all else in an array of objects.
"""

import sys
from collections.abc import Iterator
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _labels

EXACT_INTEGERS = 2**53
"""A `float64` holds every integer below this."""


def as_numpy(value: Any, kind: str | None = None) -> NDArray[Any]:
    """An array of numbers, which is writable only if writes to it reach `value`.

    `kind` is NumPy's code for the type that a script has declared, such as `f4`, if there is one.
    """
    parts = list(_parts(value))
    # Naming `np.ma` would import it, and until that is imported there are no masked arrays.
    is_masked = getattr(sys.modules.get("numpy.ma"), "is_masked", None)
    if is_masked and any(map(is_masked, parts)):
        raise ValueError("it has masked elements; fill them first")
    if len(parts) > 1:
        _labels.check_stack(parts)
    if type(value) is bytes and kind in ("u1", "i1"):
        value = memoryview(value)
    columns = _columns(value)
    array = _join(columns, kind) if columns else _exact(value, kind)
    is_shared = isinstance(value, np.ndarray) or _is_buffer(value)
    if isinstance(value, np.ndarray) and value.dtype == object:
        is_shared = False
    elif array.dtype.kind == "f" and array.itemsize > 8:
        array, is_shared = array.astype(np.float64), False
    array = array.view()
    array.flags.writeable &= is_shared
    return array


def _parts(value: Any) -> Iterator[Any]:
    """`value` itself, or the arrays, series and so on that a nested list is made of."""
    if not isinstance(value, list | tuple):
        yield value
    elif value and not isinstance(value[0], int | float | np.generic):
        for item in value:
            yield from _parts(item)


def _is_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except (TypeError, ValueError):
        return False
    return True


def _columns(value: Any) -> list[tuple[Any, Any]]:
    """The names and columns of a data frame, unless it is a plain matrix of one numeric type."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.DataFrame):
        dtypes = set(value.dtypes)
        is_plain = all(isinstance(it, np.dtype) and it.kind in "biuf" for it in dtypes)
        return [] if is_plain and len(dtypes) == 1 else list(value.items())
    if hasattr(value, "itercolumns"):
        return list(zip(value.column_names, value.itercolumns(), strict=True))
    return [(it.name, it) for it in value.iter_columns()] if hasattr(value, "iter_columns") else []


def _join(columns: list[tuple[Any, Any]], kind: str | None) -> NDArray[Any]:
    arrays = []
    for name, column in columns:
        try:
            arrays.append(_exact(column, kind))
        except (TypeError, ValueError) as error:
            raise type(error)(f"in the column {name!r}, {error}") from None
    joined = np.stack(arrays, axis=1)
    if _may_be_rounded(joined, kind) and any(array.dtype.kind in "iu" for array in arrays):
        return _from_objects(np.stack([it.astype(object) for it in arrays], axis=1), kind, False)
    return joined


def _exact(value: Any, kind: str | None) -> NDArray[Any]:
    array = np.asarray(value)
    is_column = not isinstance(value, np.ndarray | list | tuple) and array.ndim == 1
    # An empty column has no element to give it away, and Dask checks a formula on those.
    if getattr(getattr(value, "dtype", None), "type", None) is str:
        raise TypeError("its elements are str, and only real numbers and arrays of them will do")
    if array.dtype == object and (array.ndim > 0 or _is_number(array.item())):
        return _from_objects(array, kind, is_column)
    if array.dtype.kind not in "biuf":
        is_array = array.ndim > 0 or isinstance(value, np.ndarray)
        what = f"its elements are {array.dtype}" if is_array else f"it is {type(value).__name__}"
        raise TypeError(f"{what}, and only real numbers and arrays of them will do")
    is_float = getattr(getattr(value, "dtype", None), "kind", None) == "f"
    if is_float or isinstance(value, np.ndarray) or not _may_be_rounded(array, kind):
        return array
    # Only the value itself knows whether those floats were integers.
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(value, method):
            return _from_objects(np.array(getattr(value, method)(), object), kind, is_column)
    return _from_objects(np.array(value, object), kind, False)


def _may_be_rounded(array: NDArray[Any], kind: str | None) -> bool:
    """Whether floats in `array` may stand for other integers, which the script could have held."""
    if array.dtype.kind != "f" or array.itemsize < 8 or (kind or "").startswith("f"):
        return False
    return bool((np.isfinite(array) & (np.abs(array) >= EXACT_INTEGERS)).any())


def _is_number(item: Any) -> bool:
    # NumPy counts a `timedelta64` among its integers.
    return isinstance(item, Real | Decimal | np.bool_) and not isinstance(item, np.timedelta64)


def _from_objects(objects: NDArray[Any], kind: str | None, has_gaps: bool) -> NDArray[Any]:
    """The numbers among `objects`. If it `has_gaps`, then `None` and pandas' `NA` are NaN."""

    def place(position: int) -> list[int]:
        return [int(index) for index in np.unravel_index(position, objects.shape)]

    items, missing = objects.ravel().tolist(), getattr(sys.modules.get("pandas"), "NA", None)
    for position, item in enumerate(items):
        if has_gaps and (item is None or item is missing):
            items[position] = np.nan
        elif not _is_number(item):
            raise TypeError(
                f"the element at {place(position)} is {type(item).__name__}, "
                "and only real numbers and arrays of them will do"
            )
        elif isinstance(item, np.generic):
            items[position] = item.item()
    if kind and kind.startswith("f"):
        return np.array(items, np.float64).reshape(objects.shape)
    if items and all(isinstance(item, bool) for item in items):
        return np.array(items, bool).reshape(objects.shape)

    # A script has declared integers, so 2.0 is one. In a formula, it makes the array one of floats.
    if items and all(_is_whole(item) if kind else isinstance(item, Integral) for item in items):
        integers = [int(item) for item in items]
        least, most = min(integers), max(integers)
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= least and most <= np.iinfo(dtype).max:
                return np.array(integers, dtype).reshape(objects.shape)
        raise ValueError(f"no integer type holds all its values, from {least} to {most}")
    for position, item in enumerate(items):
        if kind and not _is_whole(item):
            raise ValueError(f"the {item} at {place(position)} is not an integer")
        if not kind and _is_whole(item) and float(item) != item:
            raise ValueError(
                f"it has floats or missing values, and no float holds the {item} at "
                f"{place(position)}; make it all integers or all floats"
            )
    return np.array(items, np.float64).reshape(objects.shape)


def _is_whole(item: Any) -> bool:
    try:
        return bool(int(item) == item)
    except (OverflowError, ValueError):
        return False
