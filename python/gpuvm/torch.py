"""Scripts as differentiable PyTorch functions."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from . import _tables
from ._native import Script

__all__ = ["function"]


def function(script: Script) -> Callable[..., dict[str, Any]]:
    """A function that takes and gives what `script` does, and through which autograd can pass.

    It changes no argument: every result is a new tensor.
    """
    roles = {name: role for name, role, _, _ in script._declarations()}
    return partial(_call, script, roles)


def _call(
    script: Script, roles: dict[str, str], table: Any = None, /, **arguments: Any
) -> dict[str, Any]:
    if table is not None:
        wanted = {
            part
            for name, role in roles.items()
            if role != "out" and name.partition(".")[0] not in arguments
            for part in (name, name.partition(".")[0])
        }
        arguments = _tables.columns(table, list(wanted)) | arguments
    fields = {name: _stacked(value) for name, value in _fields(arguments, roles)}
    tracked = {name: value for name, value in fields.items() if _is_tracked(value)}
    for name, value in fields.items():
        if roles.get(name) in ("inout", "out"):
            is_tensor = isinstance(value, torch.Tensor)
            fields[name] = value.detach().clone() if is_tensor else copy.copy(value)
    if not tracked:
        return _nested(_tensors(script(**fields), roles))
    run = _Run(script, roles, fields, list(tracked))
    outputs = _Function.apply(run, *tracked.values())
    return _nested(run.results | dict(zip(run.differentiable, outputs, strict=True)))


def _tensors(results: Mapping[str, Any], declared: Collection[str]) -> dict[str, Any]:
    """Each field as a tensor. It may have taken after an argument from another library."""

    def tensor(value: Any) -> Any:
        if isinstance(value, torch.Tensor | np.ndarray | np.generic):
            return torch.as_tensor(value)
        return torch.from_dlpack(value)

    return {name: tensor(value) for name, value in _fields(results, declared)}


def _fields(arguments: Mapping[str, Any], declared: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Each argument, or for a struct each of its fields, by its full name."""
    for name, value in arguments.items():
        paths = [it.removeprefix(f"{name}.") for it in declared if it.startswith(f"{name}.")]
        if name in declared or not paths:
            yield name, value
        else:
            yield from ((f"{name}.{path}", _tables.field(name, value, path)) for path in paths)


def _is_tracked(value: Any) -> bool:
    """Whether autograd follows it. In forward mode, PyTorch then reports that it cannot."""
    return isinstance(value, torch.Tensor) and (
        (value.requires_grad and torch.is_grad_enabled())
        or torch.autograd.forward_ad.unpack_dual(value).tangent is not None
    )


def _stacked(value: Any) -> Any:
    """One tensor for a list that holds any which autograd follows. All else stays as it is."""
    if not isinstance(value, list | tuple):
        return value
    items = [_stacked(item) for item in value]
    like = next(filter(_is_tracked, items), None)
    if like is None:
        return value
    return torch.stack(
        [torch.as_tensor(it, dtype=torch.float64, device=like.device) for it in items]
    )


def _nested(fields: dict[str, Any]) -> dict[str, Any]:
    """Results by their full names, with each struct as a `dict`."""
    nested: dict[str, Any] = {}
    for name, value in fields.items():
        *outer, last = name.split(".")
        place = nested
        for part in outer:
            place = place.setdefault(part, {})
        place[last] = value
    return nested


@dataclass
class _Run:
    """What one call has, beside the tensors that autograd follows."""

    script: Script
    roles: dict[str, str]
    fields: dict[str, Any]
    tracked: list[str]
    results: dict[str, Any] = field(default_factory=dict)
    differentiable: list[str] = field(default_factory=list)


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, run: _Run, *tensors: Any) -> tuple[Any, ...]:
        wrt = [name for name in run.tracked if run.roles.get(name) != "out"]
        results, ctx.pullback = run.script._vjp(None, run.fields, wrt)
        run.results = _tensors(results, run.roles)
        run.differentiable = [name for name, it in run.results.items() if it.is_floating_point()]
        ctx.results, ctx.varied = run.differentiable, wrt
        ctx.inputs = dict(zip(run.tracked, tensors))
        ctx.set_materialize_grads(False)
        return tuple(run.results[name] for name in run.differentiable)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        given = {name: it for name, it in zip(ctx.results, cotangents) if it is not None}
        gradients = _tensors(ctx.pullback(given), ctx.varied) if given else {}
        sources = *ctx.inputs.values(), *given.values()
        return None, *(
            _Final.apply(gradients[name].to(it), *sources) if name in gradients else None
            for name, it in ctx.inputs.items()
        )


class _Final(torch.autograd.Function):  # type: ignore[misc]
    """Marks a gradient as depending on its sources, so that a second derivative is an error, not 0."""

    @staticmethod
    def forward(ctx: Any, gradient: Any, *sources: Any) -> Any:
        return gradient.detach()

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        raise RuntimeError(
            "a script's backward pass cannot be differentiated again; use `grad` in it"
        )
