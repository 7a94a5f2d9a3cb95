"""Refuses pandas and xarray operands whose labels disagree.

Those libraries pair elements by label, and gpuvm by position. Results have no labels, so to reorder
an operand would leave the caller guessing at the result's order.
"""

import sys
from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from ._errors import InputError


class Axis(NamedTuple):
    labels: Any
    """A pandas index, or `None` for an xarray dimension with no coordinate."""
    dimension: Hashable | None = None
    """Its name in xarray."""
    is_columns: bool = False
    """Whether it is the second axis of a data frame."""


def axes_of(value: Any) -> list[Axis] | None:
    pandas, xarray = sys.modules.get("pandas"), sys.modules.get("xarray")
    if pandas and isinstance(value, pandas.Series):
        return [Axis(value.index)]
    if pandas and isinstance(value, pandas.DataFrame):
        return [Axis(value.index), Axis(value.columns, is_columns=True)]
    if xarray and isinstance(value, xarray.DataArray | xarray.Variable):
        indexes = getattr(value, "indexes", {})
        return [Axis(indexes.get(name), name) for name in value.dims]
    return None


def check_formula(operands: list[tuple[str, list[Axis], list[tuple[int, int]], bool]]) -> None:
    """Each operand has its name, its axes, pairs of one of those with a number that the axes it is
    paired with share, and whether the formula never indexes it."""
    indexes: dict[int, tuple[str, Any]] = {}
    dimensions: dict[int, tuple[str, Hashable]] = {}
    for name, axes, alignments, is_elementwise in operands:
        if not is_elementwise and len(axes) == 1 and axes[0].dimension is None:
            _check_lookup(name, axes[0].labels)
        for axis, place in alignments:
            index, dimension, _ = axes[axis]
            if dimension is not None:
                first, expected = dimensions.setdefault(place, (name, dimension))
                if dimension != expected:
                    raise _unlike_dimensions(first, expected, name, dimension)
            if index is not None:
                _check_equal(*indexes.setdefault(place, (name, index)), name, index)


def check_stack(parts: list[Any]) -> None:
    """The series or frames in a list, which become the rows of one array."""
    labelled = ((position, axes_of(part)) for position, part in enumerate(parts))
    check_formula(
        [
            (f"[{position}]", axes, [(axis, axis) for axis in range(len(axes))], True)
            for position, axes in labelled
            if axes
        ]
    )


def check_script(arguments: list[tuple[str, list[Axis], list[str]]]) -> None:
    """Each argument has its name, its axes, and their sizes as the script declares them.

    Axes of the same named size, such as `n`, run together. Those of a fixed size and the columns of
    frames need not: `x, y, z` may rightly stand beside `vx, vy, vz`, though not beside `z, y, x`.
    """
    indexes: dict[tuple[str, int], tuple[str, Axis]] = {}
    dimensions: dict[Hashable, tuple[str, tuple[str, int], dict[tuple[str, int], Axis]]] = {}
    for name, axes, sizes in arguments:
        # The two axes of `f32[n, n]` are not compared with each other.
        seen: Counter[str] = Counter()
        own = {}
        for axis, size in zip(axes, sizes, strict=False):
            own[size, seen[size]] = axis
            seen[size] += 1
        for key, axis in own.items():
            if axis.dimension is not None:
                first, its_key, its_axes = dimensions.setdefault(axis.dimension, (name, key, own))
                if its_key != key and key in its_axes and its_key in own:
                    raise _unlike_dimensions(first, its_axes[key].dimension, name, axis.dimension)
            if axis.labels is None or key[0] == "_":
                continue
            first, other = indexes.setdefault(key, (name, axis))
            may_differ = axis.is_columns or other.is_columns or key[0].isdigit()
            if not may_differ or _share_a_label_out_of_place(other.labels, axis.labels):
                _check_equal(first, other.labels, name, axis.labels)


def _share_a_label_out_of_place(first: Any, second: Any) -> bool:
    if first.equals(second):
        return False
    labels = set(first)
    return any(theirs != ours and theirs in labels for ours, theirs in zip(first, second))


def _check_equal(first: str, expected: Any, second: str, found: Any) -> None:
    if expected.equals(found):
        return
    if len(expected) == len(found):
        # Indexes of unlike types, such as `Int64` and `int64`, may hold the same labels.
        expected, found = expected.astype(object), found.astype(object)
        if expected.equals(found):
            return
        # A label may be missing, which only `equals` can compare, so bisect with that.
        low, high = 0, len(found)
        while high - low > 1:
            middle = (low + high) // 2
            is_same = expected[low:middle].equals(found[low:middle])
            low, high = (middle, high) if is_same else (low, middle)
        detail = f"{expected[low]!r} and {found[low]!r} at position {low}"
    else:
        detail = f"{len(expected)} and {len(found)} of them"
    raise InputError(
        f"`{first}` and `{second}` have different labels ({detail}), and elements are paired by "
        "position: align them first, as with `reindex`, or drop the labels with `.to_numpy()`"
    )


def _unlike_dimensions(first: str, expected: Hashable, second: str, found: Hashable) -> InputError:
    return InputError(
        f"the dimension {expected!r} of `{first}` would be paired with {found!r} of `{second}`: "
        "match them first, as with `transpose` or `xarray.broadcast`, or drop the labels with "
        "`.to_numpy()`"
    )


def _check_lookup(name: str, index: Any) -> None:
    """pandas takes the `i` of `series[i]` for a label, and a formula takes it for a position."""
    if index.dtype.kind in "iuf" and not np.array_equal(index, np.arange(len(index))):
        raise InputError(
            f"the formula indexes `{name}` by position, but its labels are other numbers: "
            "look the labels up first, with `.loc`, or drop them with `.to_numpy()`"
        )
