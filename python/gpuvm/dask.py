"""Formulas over Dask collections, and function tables shared out among Dask's workers."""

import re
import sys
from collections.abc import Mapping
from functools import partial
from itertools import cycle, pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask.base import is_dask_collection

from . import _arrays, _native
from ._errors import CompileError, InputError, Trap
from ._native import Bodies, Script

__all__ = ["eval", "shard"]


def eval(formula: str, operands: Any, **options: Any) -> Any:
    """`gpuvm.eval`, lazily and block by block.

    `operands` is a Dask frame, or a mapping to Dask arrays or series, ordinary arrays and numbers.
    The result is a Dask series if an operand is one, and else a Dask array.
    """
    needs = dict(_native.needs(formula, _arrays.names(operands)))
    values = _arrays.columns(operands, list(needs))
    split, whole = {}, {}
    for name, value in values.items():
        if needs[name] and (is_dask_collection(value) or np.ndim(value) > 0):
            split[name] = value
        elif is_dask_collection(value):
            raise InputError(f"the formula indexes `{name}`, so it cannot be a Dask collection")
        else:
            whole[name] = value
    if not split:
        return da.asarray(_native.eval(formula, whole, **options))

    # Empty blocks find the result's type, and any mistake, now and with no GPU.
    evaluate = partial(_evaluate, formula, list(split), whole)
    if any(_is_series(value) for value in split.values()):
        return _over_partitions(evaluate, split, options)
    return _over_blocks(evaluate, [da.asarray(value) for value in split.values()], options)


def _is_series(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("dask.dataframe"), "Series", ()))


def _evaluate(
    formula: str, names: list[str], whole: dict[str, Any], options: dict[str, Any], *blocks: Any
) -> Any:
    try:
        return _native.eval(formula, whole | dict(zip(names, blocks, strict=True)), **options)
    except Trap as trap:
        trap.add_note("Items count from the start of their block.")
        raise


def _over_blocks(evaluate: partial[Any], arrays: list[da.Array], options: dict[str, Any]) -> Any:
    rank = max(array.ndim for array in arrays)
    for axis in range(-rank, 0):
        sizes = {array.shape[axis] for array in arrays if array.ndim >= -axis}
        if len({size for size in sizes if size != 1 and not np.isnan(size)}) > 1:
            shapes = (f"`{name}` {it.shape}" for name, it in zip(evaluate.args[1], arrays))
            raise InputError(f"these shapes do not broadcast: {', '.join(shapes)}")
    empty = [np.ones((0,) * array.ndim, array.dtype) for array in arrays]
    sample = evaluate(options | {"tier": "cpu"}, *empty)
    axes = range(sample.ndim)
    return da.blockwise(
        partial(evaluate, options),
        tuple(axes),
        *(part for array in arrays for part in (array, tuple(axes[rank - array.ndim : rank]))),
        new_axes={axis: sample.shape[axis] for axis in axes[rank:]},
        meta=da.utils.meta_from_array(arrays[0], sample.ndim, sample.dtype),
        token="gpuvm-eval",
    )


def _over_partitions(evaluate: partial[Any], split: dict[str, Any], options: dict[str, Any]) -> Any:
    for name, value in split.items():
        if not _is_series(value):
            raise InputError(f"`{name}` must be a Dask series, since another operand is one")
    meta = _labelled(evaluate, options | {"tier": "cpu"}, *(it._meta for it in split.values()))
    labelled = partial(_labelled, evaluate, options)
    return sys.modules["dask.dataframe"].map_partitions(labelled, *split.values(), meta=meta)


def _labelled(evaluate: partial[Any], options: dict[str, Any], *series: Any) -> Any:
    result, first = evaluate(options, *series), series[0]
    if result.ndim == 1:
        return type(first)(result, index=first.index, name="result")
    return type(first.to_frame())(result, index=first.index)


def shard(
    script: Script,
    table: str,
    arguments: Mapping[str, Any],
    /,
    *,
    client: Any = None,
    shards: int | None = None,
) -> dict[str, Any]:
    """`script(**arguments)`, with the bodies of the `extern fn` `table` shared among the workers.

    Inputs that have the table's axis are cut along it, and results are joined along it. Any other
    argument goes to every worker, and may be a future or a Dask collection. `client` defaults to
    the current one, and `shards` to the number of workers.
    """
    from distributed import get_client

    axes, results = _table_axes(script, table)
    if shards is not None and shards < 1:
        raise InputError(f"`shards` must be at least 1, but is {shards}")
    for name in results.keys() & arguments.keys():
        raise InputError(f"`{name}` is written, so it cannot be sent to a worker")
    if table not in arguments:
        raise InputError(f"the extern fn `{table}` is not given")
    given = arguments[table]
    texts = given._texts if isinstance(given, Bodies) else given
    texts = [texts] if isinstance(texts, str) else list(texts)
    cut = {name: np.asarray(arguments[name]) for name in axes.keys() & arguments.keys() - {table}}
    for name, array in cut.items():
        if array.shape[axes[name] :][:1] != (len(texts),):
            raise InputError(f"`{name}` has the shape {array.shape}, for {len(texts)} bodies")

    client = client or get_client()
    rest = {
        name: client.compute(value) if is_dask_collection(value) else value
        for name, value in arguments.items()
        if name != table and name not in cut
    }
    # Unlike scattered data, a task can be run again if its worker is lost.
    shared = client.submit(dict, rest, pure=False)

    def submit(start: int, stop: int, worker: str | None) -> Any:
        own = {name: it.take(range(start, stop), axes[name]) for name, it in cut.items()}
        run = partial(_run, script, own | {table: texts[start:stop]})
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        return client.submit(run, shared, pure=False, **place)

    workers = list(client.nthreads()) or [None]
    count = max(1, min(shards or len(workers), len(texts)))
    bounds = pairwise(len(texts) * index // count for index in range(count + 1))
    futures = [submit(*bound, worker) for bound, worker in zip(bounds, cycle(workers))]
    try:
        parts = client.gather(futures)
    except (CompileError, Trap) as error:
        # A shard numbers its bodies from 0, so the whole table is asked for the error.
        client.cancel(futures)
        if isinstance(error, CompileError):
            script.bodies(table, texts)
        elif error.line and count > 1:
            submit(0, len(texts), None).result()
        raise
    return {
        name: np.concatenate([it[name] for it in parts], axis) for name, axis in results.items()
    }


def _run(script: Script, own: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    return script(**shared, **own)


def _table_axes(script: Script, table: str) -> tuple[dict[str, int], dict[str, int]]:
    """Which axis is the table's, in each argument that has it and in each result."""
    declarations = script._declarations()
    sizes = next((it for name, role, it in declarations if (name, role) == (table, "extern")), [])
    if not sizes or not sizes[0].isidentifier():
        raise InputError(f"`{table}` must be declared as `extern fn {table}[m]`, of any length")
    arguments, results = {}, {}
    for name, role, axes in declarations:
        uses = [axis for axis, size in enumerate(axes) if sizes[0] in re.findall(r"\w+", size)]
        is_cut = len(uses) == 1 and axes[uses[0]] == sizes[0]
        whole = name.partition(".")[0]
        if role == "out" and is_cut:
            results[whole] = uses[0]
        elif (role == "in" or name == table) and is_cut:
            arguments[name] = arguments[whole] = uses[0]
        elif uses or role in ("out", "inout"):
            raise InputError(
                f"`{name}` cannot be shared out: it must be an `in` or `out` array "
                f"with one axis of size `{sizes[0]}`"
            )
    return arguments, results
