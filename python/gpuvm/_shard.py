"""`gpuvm.dask.shard`: one call of a script, cut along one of its sizes among Dask's workers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import cycle, pairwise
from typing import Any, Self

import numpy as np
from dask.base import is_dask_collection

from . import _labels, _numbers, _tables
from ._errors import CompileError, DeviceError, InputError, Trap
from ._native import Bodies, DeviceArray, Script


@dataclass
class _Texts:
    """The bodies of an `extern fn`, in a form that can be cut."""

    texts: list[str]
    # The dialect and inputs of `Bodies`, whose texts some release has accepted already.
    notation: tuple[str, list[str]] | None
    errors: dict[int, str]

    @classmethod
    def of(cls, given: Any) -> Self:
        if isinstance(given, Bodies):
            return cls(list(given._texts), given._notation, given.errors)
        return cls([given] if isinstance(given, str) else list(given), None, {})

    @property
    def shape(self) -> tuple[int]:
        return (len(self.texts),)

    def take(self, rows: range, _axis: int) -> Self:
        errors = {k - rows.start: message for k, message in self.errors.items() if k in rows}
        return type(self)(self.texts[rows.start : rows.stop], self.notation, errors)

    def compile(self, script: Script, name: str) -> Bodies:
        if self.notation is None:
            return script.bodies(name, self.texts)
        return script._stored_bodies(name, self.texts, *self.notation, self.errors)


def shard(
    script: Script,
    axis: str,
    arguments: Mapping[str, Any],
    /,
    *,
    client: Any = None,
    shards: int | None = None,
) -> dict[str, Any]:
    """`script(**arguments)`, shared among the workers along `axis`.

    That is the name of one of the script's sizes, or of an `extern fn` table for its length. Inputs
    that have the axis are cut along it, and results are joined along it. Any other argument goes to
    every worker, and may be a future or a Dask collection. `client` defaults to the current one,
    and `shards` to the number of workers.
    """
    from distributed import get_client

    size = _size_of(script, axis)
    inputs, results = _axes(script, size)
    script._check_shardable(size, [])
    if shards is not None and shards < 1:
        raise InputError(f"`shards` must be at least 1, but is {shards}")
    for name in arguments:
        if name.partition(".")[0] in results.keys() - inputs.keys():
            raise InputError(f"`{name}` is written, so it cannot be sent to a worker")
    cut, updated = _read_whole(script, arguments, inputs)
    length = _common_length(cut, inputs, size)

    client = client or get_client()
    rest = {name: _for_workers(client, it) for name, it in arguments.items() if name not in inputs}
    # Unlike scattered data, a task can be run again if its worker is lost.
    shared = client.submit(dict, rest, pure=False)

    def submit(start: int, stop: int, worker: str | None) -> Any:
        own = {name: it.take(range(start, stop), inputs[name]) for name, it in cut.items()}
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        return client.submit(partial(_run, script, size, start, own), shared, pure=False, **place)

    workers = list(client.nthreads()) or [None]
    total = max(1, min(shards or len(workers), length))
    bounds = pairwise(length * index // total for index in range(total + 1))
    futures = [submit(*bound, worker) for bound, worker in zip(bounds, cycle(workers))]
    try:
        parts = client.gather(futures)
    except (CompileError, Trap) as error:
        # A shard counts its rows from 0, so the whole is asked for the error.
        client.cancel(futures)
        if isinstance(error, CompileError):
            for name, value in cut.items():
                if isinstance(value, _Texts):
                    value.compile(script, name)
        elif error.line and total > 1:
            try:
                submit(0, length, None).result()
            except Trap as trap:
                raise (trap if trap.line else error) from None
            except (DeviceError, InputError, MemoryError):
                # The whole is too much for one worker. The shard's own trap says where it starts.
                raise error from None
        raise

    joined = {name: np.concatenate([it[name] for it in parts], k) for name, k in results.items()}
    for name, array in updated.items():
        whole, _, path = name.partition(".")
        np.copyto(array, _tables.field(whole, joined[whole], path) if path else joined[whole])
    return joined | {name: arguments[name] for name in results.keys() & arguments.keys()}


def _run(
    script: Script, size: str, start: int, own: dict[str, Any], shared: dict[str, Any]
) -> dict[str, Any]:
    arguments, bodies = shared | own, []
    for name, role, _, _ in script._declarations():
        if role == "extern" and name in arguments:
            if not isinstance(given := arguments[name], Bodies):
                texts = given if isinstance(given, _Texts) else _Texts.of(given)
                arguments[name] = texts.compile(script, name)
            bodies.append(arguments[name])
        elif role == "inout":
            # What arrives may be read-only, and must stay as it is in case the task is run again.
            arguments[name] = own[name].copy()
    script._check_shardable(size, bodies)
    try:
        return script(**arguments)
    except Trap as trap:
        if start:
            trap.add_note(f"Positions along `{size}` count from {start}, where the shard starts.")
        raise


def _for_workers(client: Any, value: Any) -> Any:
    if isinstance(value, DeviceArray):
        return np.asarray(value)
    return client.compute(value) if is_dask_collection(value) else value


def _size_of(script: Script, axis: str) -> str:
    declarations = script._declarations()
    for name, role, _, sizes in declarations:
        if (name, role) == (axis, "extern"):
            if not sizes or not sizes[0].isidentifier():
                raise InputError(
                    f"`{axis}` must be declared as `extern fn {axis}[m]`, of any length"
                )
            return sizes[0]
    given = (sizes for _, role, _, sizes in declarations if role != "out")
    named = dict.fromkeys(size for sizes in given for size in sizes if size.isidentifier())
    if axis not in named:
        known = ", ".join(f"`{size}`" for size in named) or "none"
        raise InputError(f"no input has a size called `{axis}`; the inputs' sizes are {known}")
    return axis


def _axes(script: Script, size: str) -> tuple[dict[str, int], dict[str, int]]:
    """Which axis has that size, in each argument that has it and in each result."""
    inputs, results = {}, {}
    for name, role, _, sizes in script._declarations():
        uses = [axis for axis, it in enumerate(sizes) if size in re.findall(r"\w+", it)]
        is_result, whole = role in ("out", "inout"), name.partition(".")[0]
        if not uses and not is_result:
            continue
        if len(uses) != 1 or sizes[uses[0]] != size:
            raise InputError(
                f"`{name}` cannot be shared out: it must have just one axis of size `{size}`"
            )
        if role != "out":
            inputs[name] = inputs[whole] = uses[0]
        if is_result:
            results[whole] = uses[0]
    return inputs, results


def _read_whole(
    script: Script, arguments: Mapping[str, Any], axes: dict[str, int]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments that have the axis, in forms that can be cut; and those that are `inout`.

    Cutting loses their labels, so those are checked here, with all the others that are to hand.
    """
    cut: dict[str, Any] = {}
    updated, labelled = {}, []
    for name, role, kind, sizes in script._declarations():
        whole, _, path = name.partition(".")
        if name in arguments:
            value = arguments[name]
        elif name not in axes:
            continue
        elif whole in arguments:
            value = _tables.field(whole, arguments[whole], path)
        else:
            raise InputError(f"`{name}` is not given")
        if role == "inout":
            if not (type(value) is np.ndarray and value.dtype == kind and value.flags.writeable):
                raise InputError(
                    f"`{name}` is updated, so it must be a writable NumPy array of {np.dtype(kind)}"
                )
            updated[name] = value
        if name in axes:
            value = value.compute() if is_dask_collection(value) else value
            try:
                cut[name] = _Texts.of(value) if role == "extern" else _numbers.as_numpy(value, kind)
            except (TypeError, ValueError, OverflowError) as error:
                raise InputError(f"`{name}` cannot be used: {error}") from error
        if role != "extern" and (labels := _labels.axes_of(value)):
            labelled.append((name, labels, sizes))
    _labels.check_script(labelled)
    for name, array in updated.items():
        for other, value in (dict(arguments) | cut).items():
            is_other = other not in (name, name.partition(".")[0])
            if is_other and isinstance(value, np.ndarray) and np.shares_memory(array, value):
                raise InputError(f"`{name}` overlaps `{other}`, and is written")
    return cut, updated


def _common_length(cut: dict[str, Any], axes: dict[str, int], size: str) -> int:
    lengths = {}
    for name, value in cut.items():
        if len(value.shape) <= axes[name]:
            raise InputError(f"`{name}` has the shape {value.shape}, with no axis for `{size}`")
        lengths[name] = value.shape[axes[name]]
    if len(set(lengths.values())) > 1:
        each = ", ".join(f"`{name}` {length}" for name, length in lengths.items())
        raise InputError(f"the lengths along `{size}` differ: {each}")
    return int(next(iter(lengths.values())))
