"""Reduces a Dask array with the bits of a single run, however it is chunked.

A reduction adds neighbours in pairs, level by level, along its last axis first. So an aligned run
of 2^n elements is a whole subtree. Each block is cut into such subtrees, and their subtotals are
paired as that order pairs them. No element moves between workers.
"""

from collections.abc import Callable
from functools import partial, reduce
from math import isnan, prod
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from . import _native


class Subtree(NamedTuple):
    start: int
    size: int
    total: Any
    """It has a size of 1 along the axis. If `size` is 0, it is an empty block instead."""


class Subtrees:
    """Some neighbouring ones, in order. Dask would look inside a list."""

    def __init__(self, items: list[Subtree]) -> None:
        self.items = items


def reduce_array(step: _native.Step, elements: Any, options: dict[str, Any]) -> Any:
    """The result of a `step` that has at least one axis."""
    totals, lengths = [elements] * len(step.subtotals[0]), []
    for axis, formulas in zip(step.axes[::-1], step.subtotals[::-1], strict=True):
        starts, length = _measure(totals[0], axis)
        lengths.append(length)
        totals = [
            _along(array, axis, starts, formula, options)
            for array, formula in zip(totals, formulas, strict=True)
        ]
    indices = tuple(range(elements.ndim))
    kept = tuple(axis for axis in indices if step.keeps_axes or axis not in step.axes)
    sample = _total(step.total, options | {"tier": "cpu"}, 1, *map(_one, totals))
    return da.blockwise(
        partial(_total, step.total, options),
        kept,
        da.asarray(prod(lengths)),
        (),
        *(it for array in totals for it in (array, indices)),
        align_arrays=False,
        concatenate=True,
        meta=da.utils.meta_from_array(elements, len(kept), sample.dtype),
        token="gpuvm-total",
    )


def _one(array: Any) -> Any:
    """One element of its type, from which a formula's own is found now and with no GPU."""
    return np.ones([1] * array.ndim, array.dtype)


def _total(formula: str, options: dict[str, Any], count: Any, *totals: Any) -> Any:
    operands = dict(zip(["subtotals", "estimates"], totals, strict=False))
    return _native.eval(formula, operands | {"count": float(count)}, **options)


def _subtotal(formula: str, options: dict[str, Any], elements: Any) -> Any:
    return _native.eval(formula, {"elements": elements}, **options)


def _measure(array: Any, axis: int) -> tuple[Any, Any]:
    """Where each block starts along `axis`, and the length of that. Dask may not know them yet."""
    if not isnan(array.shape[axis]):
        return da.from_array(np.cumsum([0, *array.chunks[axis][:-1]]), 1), array.shape[axis]
    line = array.blocks[tuple(slice(None) if it == axis else 0 for it in range(array.ndim))]
    lengths = da.blockwise(
        partial(_length, axis),
        (axis,),
        line,
        tuple(range(array.ndim)),
        adjust_chunks={axis: 1},
        concatenate=True,
        meta=np.empty(0, np.int64),
    )
    return lengths.cumsum(0) - lengths, lengths.sum()


def _length(axis: int, block: Any) -> Any:
    return np.array([block.shape[axis]], np.int64)


def _along(array: Any, axis: int, starts: Any, formula: str, options: dict[str, Any]) -> Any:
    """`array`, with the subtotal of all its elements along `axis` in their place."""
    subtotal, indices = partial(_subtotal, formula, options), tuple(range(array.ndim))
    dtype = _subtotal(formula, options | {"tier": "cpu"}, _one(array)).dtype
    meta = da.utils.meta_from_array(array, dtype=dtype)
    blockwise = partial(da.blockwise, adjust_chunks={axis: 1}, align_arrays=False, meta=meta)
    if array.numblocks[axis] == 1:
        return blockwise(subtotal, indices, array, indices, token="gpuvm-subtotal")
    cut = partial(_cut, subtotal, axis)
    return da.reduction(
        blockwise(cut, indices, array, indices, starts, (axis,), token="gpuvm-subtrees"),
        _unchanged,
        partial(_finish, subtotal),
        combine=partial(_join, subtotal),
        axis=axis,
        keepdims=True,
        concatenate=False,
        dtype=dtype,
        meta=meta,
        name="gpuvm-subtotal",
    )


def _cut(subtotal: Callable[[Any], Any], axis: int, block: Any, starts: Any) -> Subtrees:
    first, length = int(starts[0]), block.shape[axis]
    items, done = [] if length else [Subtree(first, 0, block)], 0
    while done < length:
        start, size = first + done, 1 << (length - done).bit_length() - 1
        size = min(size, start & -start) if start else size
        part = block[(slice(None),) * axis + (slice(done, done + size),)]
        items.append(Subtree(start, size, subtotal(part)))
        done += size
    return Subtrees(items)


def _unchanged(subtrees: Subtrees, axis: tuple[int], keepdims: bool) -> Subtrees:
    return subtrees


def _join(
    subtotal: Callable[[Any], Any], parts: list[Subtrees], axis: tuple[int], keepdims: bool
) -> Subtrees:
    """Replaces each two halves of a subtree by the whole."""
    items = [item for part in parts for item in part.items]
    stack: list[Subtree] = []
    for item in [it for it in items if it.size] or items[:1]:
        while stack and stack[-1].size == item.size and item.start & item.size:
            left = stack.pop()
            total = subtotal(np.concatenate([left.total, item.total], axis[0]))
            item = Subtree(left.start, 2 * left.size, total)
        stack.append(item)
    return Subtrees(stack)


def _finish(
    subtotal: Callable[[Any], Any], parts: list[Subtrees], axis: tuple[int], keepdims: bool
) -> Any:
    *others, last = _join(subtotal, parts, axis, keepdims).items
    # Each of the others is larger than all that follow it, which are therefore its other half.
    return reduce(
        lambda right, left: subtotal(np.concatenate([left.total, right], axis[0])),
        reversed(others),
        last.total if last.size else subtotal(last.total),
    )
