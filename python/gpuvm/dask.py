"""Formulas over Dask collections, and scripts shared out among Dask's workers."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any

import dask.array as da
import numpy as np
from dask.base import is_dask_collection
from dask.delayed import delayed

from . import _labels, _native, _numbers, _subtotals, _tables
from ._errors import InputError, Trap
from ._native import DeviceArray
from ._shard import shard

__all__ = ["eval", "shard"]


def eval(formula: str, operands: Any, **options: Any) -> Any:
    """`gpuvm.eval`, lazily and block by block.

    `operands` is a Dask frame, or a mapping to Dask arrays or series, ordinary arrays and numbers.
    The result is a Dask series if it has the rows of a series or frame, and else a Dask array.
    """
    table, matrix, needed, may_reduce = _native.needs(formula, operands, **options)
    options = options | {"_matrix": matrix}
    operands = {
        name: value if is_dask_collection(value) else _in_memory(name, value)
        for name, value in _tables.columns(table, [name for name, _ in needed]).items()
    }
    if not may_reduce:
        return _elementwise(formula, operands, {}, options)

    samples = {name: _sample(name, value) for name, value in operands.items()}
    steps, rest, alignments = _native.split(formula, samples, **options)
    # The results of the steps have no labels, so the whole formula's are checked here.
    _labels.check_formula(
        [
            (name, labels, [it[1:] for it in alignments if it[0] == name], indexed == 0)
            for name, indexed in needed
            if (labels := _labels_of(operands[name]))
        ]
    )
    totals: dict[str, Any] = {}
    for step in steps:
        elements = _elementwise(step.argument, operands, totals, options)
        totals[step.name] = _reduce(step, elements, options)
    return _elementwise(rest, operands, totals, options)


def _elementwise(
    formula: str, operands: dict[str, Any], totals: dict[str, Any], options: dict[str, Any]
) -> Any:
    """A formula that each block can compute alone, given the `totals` of its reductions."""
    operands = operands | totals
    split, whole = {}, {}
    for name, indexed in _native.needs(formula, operands, **options)[2]:
        value = operands[name]
        if indexed is not None and _broadcast_axes(value.ndim if _has_axes(value) else 0, indexed):
            split[name] = (value, indexed)
        elif indexed == 0 and is_dask_collection(value):
            split[name] = (value, 0)
        elif indexed is not None and name in totals and not _is_partitioned(value):
            split[name] = (value, indexed)
        elif is_dask_collection(value):
            raise InputError(
                f"the formula indexes `{name}` or takes it whole, so it cannot be a Dask collection, "
                f"unless every use keeps the same axes whole, as `{name}[:, 0]` does"
            )
        else:
            whole[name] = value
    if not split:
        return da.asarray(_native.eval(formula, whole, **options))
    if any(_is_partitioned(value) for value, _ in split.values()):
        return _over_partitions(formula, whole, split, set(totals), options)
    return _over_blocks(partial(_evaluate, formula, list(split), whole), split, options)


def _sample(name: str, value: Any) -> Any:
    """What has the type and the rank of an operand's blocks, and needs no computing."""
    if _is_partitioned(value):
        return _with_fixed_type(name, value._meta)
    if is_dask_collection(value):
        return _with_fixed_type(name, np.ones([0] * value.ndim, value.dtype))
    return _with_fixed_type(name, value) if hasattr(value, "iloc") else value


def _labels_of(value: Any) -> list[_labels.Axis] | None:
    """Those that are known now. A partition's rows are checked when it is computed."""
    if not _is_partitioned(value):
        return _labels.axes_of(value)
    return [_labels.Axis(None), _labels.Axis(value.columns)] if value.ndim == 2 else None


def _reduce(step: _native.Step, elements: Any, options: dict[str, Any]) -> Any:
    own = ("dialect", "inputs", "definitions", "_matrix")
    options = {name: value for name, value in options.items() if name not in own}
    if not step.axes or (_is_partitioned(elements) and 0 not in step.axes):
        return _elementwise(step.whole, {"elements": elements}, {}, options)
    if _is_partitioned(elements):
        if elements.ndim == 1 and _is_nullable(elements.dtype):
            elements = elements.map_partitions(_without_gaps, meta=_without_gaps(elements._meta))
        elements = elements.to_dask_array()
    return _subtotals.reduce_array(step, elements, options)


def _without_gaps(series: Any) -> Any:
    if series.isna().any():
        raise InputError(
            "a reduction has met a missing integer: drop those with `dropna`, fill them with "
            "`fillna`, or make them NaN with `astype(float)`"
        )
    return series.astype(series.dtype.numpy_dtype)


def _has_axes(value: Any) -> bool:
    return getattr(value, "ndim", 0) > 0


def _in_memory(name: str, value: Any) -> Any:
    """A list as an array, by `gpuvm.eval`'s rules, and a `DeviceArray` as one that can be sent."""
    if isinstance(value, DeviceArray):
        return np.asarray(value)
    return _as_numpy(name, value) if isinstance(value, Sequence) else value


def _as_numpy(name: str, value: Any, kind: str | None = None) -> Any:
    try:
        return _numbers.as_numpy(value, kind)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"`{name}` cannot be used: {error}") from error


def _broadcast_axes(rank: int, indexed: int) -> list[int]:
    """The axes that are given no index. `indexed` has a bit for each of the others."""
    return [axis for axis in range(rank) if not indexed >> axis & 1]


def _is_partitioned(value: Any) -> bool:
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(value, frames.Series | frames.DataFrame)


def _evaluate(
    formula: str, names: list[str], whole: dict[str, Any], options: dict[str, Any], *blocks: Any
) -> Any:
    own = {name: _with_fixed_type(name, it) for name, it in zip(names, blocks, strict=True)}
    try:
        return _native.eval(formula, whole | own, **options)
    except Trap as trap:
        trap.add_note("Items count from the start of their block.")
        raise


def _with_fixed_type(name: str, block: Any) -> Any:
    """`block`, in a type that follows from its dtype alone, so that all blocks agree.

    `gpuvm.eval` reads objects as integers or floats by their values. Here they are always floats.
    """
    dtypes = list(block.dtypes) if hasattr(block, "columns") else [block.dtype]
    if all(it.kind in "biu" for it in dtypes):
        if any(map(_is_nullable, dtypes)) and np.asarray(block.isna()).any():
            raise InputError(
                f"`{name}` has integers and missing values: fill those with `fillna`, or give "
                "each column as an operand of its own"
            )
        return block
    if not any(it.kind == "O" for it in dtypes):
        return block
    numbers = _as_numpy(name, block)
    floats = numbers.astype(np.float64)
    if numbers.dtype.kind in "iu" and (floats.astype(object) != numbers.astype(object)).any():
        raise InputError(
            f"`{name}` holds objects, which are read as floats, and that would round one of its "
            "integers: give it an integer type with `astype`"
        )
    return type(block)(floats, index=block.index) if hasattr(block, "iloc") else floats


def _is_nullable(dtype: Any) -> bool:
    """Whether it is one of pandas' integer or boolean types that can hold a missing value."""
    return not isinstance(dtype, np.dtype) and dtype.kind in "biu"


def _over_blocks(
    evaluate: partial[Any], split: dict[str, tuple[Any, int]], options: dict[str, Any]
) -> Any:
    """`split` has each operand with a bit for each of its axes that the formula indexes."""
    arrays, places, labelled = {}, {}, []
    for name, (value, indexed) in split.items():
        # For each axis that broadcasts, the result's axis, counted back from its last.
        places[name] = {it: k for k, it in enumerate(_broadcast_axes(value.ndim, indexed)[::-1])}
        if labels := _labels.axes_of(value):
            labelled.append((name, labels, list(places[name].items()), not indexed))
            value = value.data if is_dask_collection(value) else _as_numpy(name, value)
        elif np.ma.isMaskedArray(value) or not hasattr(value, "dtype"):
            value = _as_numpy(name, value)
        array = da.asarray(value)
        arrays[name] = array.rechunk({k: -1 for k in range(array.ndim) if k not in places[name]})
    _labels.check_formula(labelled)

    sizes = defaultdict(set)
    for name, array in arrays.items():
        for axis, from_last in places[name].items():
            sizes[from_last].add(array.shape[axis])
    if any(sum(size != 1 and not np.isnan(size) for size in it) > 1 for it in sizes.values()):
        shapes = (f"`{name}` {array.shape}" for name, array in arrays.items())
        raise InputError(f"these shapes do not broadcast: {', '.join(shapes)}")

    # Empty blocks find the result's type, and any mistake, now and with no GPU.
    empty = [
        np.ones([0 if axis in places[name] else n for axis, n in enumerate(it.shape)], it.dtype)
        for name, it in arrays.items()
    ]
    sample, rank = evaluate(options | {"tier": "cpu"}, *empty), len(sizes)
    # An indexed axis gets an index of its own, which the result does not have.
    own_indices, arguments = count(sample.ndim), []
    for name, array in arrays.items():
        indices = (
            rank - 1 - places[name][axis] if axis in places[name] else next(own_indices)
            for axis in range(array.ndim)
        )
        arguments += [array, tuple(indices)]
    return da.blockwise(
        partial(evaluate, options),
        tuple(range(sample.ndim)),
        *arguments,
        concatenate=True,
        new_axes={axis: sample.shape[axis] for axis in range(rank, sample.ndim)},
        meta=da.utils.meta_from_array(arguments[0], sample.ndim, sample.dtype),
        token="gpuvm-eval",
    )


def _over_partitions(
    formula: str,
    whole: dict[str, Any],
    split: dict[str, tuple[Any, int]],
    total_names: set[str],
    options: dict[str, Any],
) -> Any:
    axes = {name: _broadcast_axes(it.ndim, indexed) for name, (it, indexed) in split.items()}
    parts = {name: it for name, (it, _) in split.items() if _is_partitioned(it)}
    # Every partition gets these whole, so none may have an element for each row.
    totals = {name: it for name, (it, _) in split.items() if name not in parts}
    rank = max(map(len, axes.values()))
    for name, value in totals.items():
        has_rows = len(axes[name]) == rank and value.shape[axes[name][0]] != 1
        if name not in total_names or has_rows:
            raise InputError(f"`{name}` must be a Dask series, since another operand is one")
    for name in parts:
        if len(axes[name]) < rank:
            raise InputError(f"the rows of `{name}` would be paired with another operand's columns")

    labelled = partial(_labelled, formula, {name: name in total_names for name in parts}, whole)
    # Empty partitions find the result's type, and any mistake, now and with no GPU.
    samples = {name: np.ones(it.shape, it.dtype) for name, it in totals.items()}
    meta = labelled(options | {"tier": "cpu"}, *(it._meta for it in parts.values()), samples)
    return sys.modules["dask.dataframe"].map_partitions(
        partial(labelled, options),
        *_partitioned(parts),
        delayed(totals) if totals else {},
        meta=meta,
    )


def _partitioned(split: dict[str, Any]) -> list[Any]:
    """The operands, cut at the same labels if Dask knows them. Each partition's run checks them."""
    operands = list(split.values())
    if len({it.divisions for it in operands}) > 1 and all(it.known_divisions for it in operands):
        divisions = sorted({label for it in operands for label in it.divisions})
        return [it.repartition(divisions=divisions, force=True) for it in operands]
    if len({it.npartitions for it in operands}) > 1:
        counts = ", ".join(f"`{name}` {it.npartitions}" for name, it in split.items())
        raise InputError(
            f"the numbers of partitions differ ({counts}), and Dask does not know their labels: "
            "take the operands from one frame, or give each a sorted index with `set_index`"
        )
    return operands


def _labelled(
    formula: str,
    is_total: dict[str, bool],
    whole: dict[str, Any],
    options: dict[str, Any],
    *given: Any,
) -> Any:
    """The result for one partition, with the index that all its operands have.

    It is `given` a part for each name in `is_total`, and then the totals that have no rows.
    """
    *parts, totals = given
    first, evaluate = parts[0], partial(_evaluate, formula, list(is_total), whole | totals)
    gaps = [it.isna().to_numpy() for it in parts if it.ndim == 1 and _is_nullable(it.dtype)]
    if (gaps or any(is_total.values())) and not all(it.index.equals(first.index) for it in parts):
        raise InputError("the operands' labels differ: take them from one frame, or align them")
    # A total's columns are only numbered, so their labels are not to be compared.
    pairs = zip(parts, is_total.values(), strict=True)
    parts = [it.to_numpy() if is_bare and it.ndim == 2 else it for it, is_bare in pairs]
    if gaps:
        # As a NaN, a missing integer would make floats of the others in its partition alone.
        is_present = ~np.logical_or.reduce(gaps)
        result = _with_gaps(evaluate(options, *(it[is_present] for it in parts)), is_present)
    else:
        result = evaluate(options, *parts)
    series = first if first.ndim == 1 else first.iloc[:, 0]
    if result.ndim == 1:
        return type(series)(result, index=first.index, name="result")
    return type(series.to_frame())(result, index=first.index)


def _with_gaps(values: Any, is_present: Any) -> Any:
    """`values` in the rows that are present. The others are NaN, or `NA` in a nullable type."""
    is_float = values.dtype.kind == "f"
    result = np.full((len(is_present), *values.shape[1:]), np.nan if is_float else 0, values.dtype)
    result[is_present] = values
    if is_float:
        return result
    arrays = sys.modules["pandas"].arrays
    nullable = arrays.BooleanArray if values.dtype.kind == "b" else arrays.IntegerArray
    return nullable(result, ~is_present)
