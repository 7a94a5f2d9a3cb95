"""Named columns and fields: those of mappings, data frames, records and objects."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._errors import InputError


def names(table: Any) -> list[str]:
    """Those of a mapping, a data frame or a structured array."""
    found: Any = table.dtype.names if isinstance(table, np.ndarray) else None
    if found is None and hasattr(table, "keys"):
        found = table.keys()
    if found is None:
        found = getattr(table, "column_names", getattr(table, "columns", None))
    if found is None:
        raise InputError(
            f"expected a mapping or a data frame, but was given {type(table).__name__}"
        )
    return [name for name in found if isinstance(name, str)]


def with_matrix(operands: Any, is_wanted: bool) -> tuple[Any, str | None]:
    """`operands` as a table, and the one of two axes whose columns a formula may name or number.

    An array by itself is that matrix, and is called `X`. So is a frame whose columns have no names.
    A mapping has one only if it `is_wanted`.
    """
    if hasattr(operands, "columns") and len(operands.columns) and not names(operands):
        operands = np.asarray(operands)
    is_table = any(hasattr(operands, it) for it in ("keys", "columns", "column_names"))
    if not is_table and _rank(operands) == 2 and not _has_fields(operands):
        return {"X": operands}, "X"
    if not (is_wanted and isinstance(operands, Mapping)):
        return operands, None
    for name in ("X", "x"):
        if name in operands and _rank(operands[name]) == 2:
            return operands, name
    found = [name for name in names(operands) if _rank(operands[name]) == 2]
    return operands, found[0] if len(found) == 1 else None


def _rank(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + (_rank(value[0]) if value else 0)
    return len(getattr(value, "shape", ()))


def _has_fields(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.names is not None


def columns(table: Any, wanted: list[str]) -> dict[str, Any]:
    """Those of the `wanted` names that `table` has. No other column is touched."""
    known = Counter(names(table))
    for name in wanted:
        if known[name] > 1:
            raise InputError(f"there are several columns called `{name}`")
    return {name: table[name] for name in wanted if name in known}


def field(argument: str, value: Any, path: str) -> Any:
    """A field, such as `at` or `body.at`, of records, a frame, a mapping or an object."""
    try:
        for name in path.split("."):
            by_key = isinstance(value, Mapping | np.ndarray | np.void) or hasattr(value, "columns")
            value = value[name] if by_key else getattr(value, name)
    except (LookupError, AttributeError, ValueError):
        raise InputError(f"`{argument}` is a struct, and must have the field `{path}`") from None
    return value


def struct(fields: dict[str, Any], rank: int) -> Any:
    """A result of `rank` axes from its fields, by path: records for NumPy, and else a `dict`."""
    members: dict[str, Any] = {}
    for name in dict.fromkeys(path.partition(".")[0] for path in fields):
        prefix = f"{name}."
        inner = {p.removeprefix(prefix): it for p, it in fields.items() if p.startswith(prefix)}
        members[name] = struct(inner, rank) if inner else fields[name]
    if not all(isinstance(member, np.ndarray | np.generic) for member in members.values()):
        return members
    dtype = np.dtype([(name, it.dtype, it.shape[rank:]) for name, it in members.items()], True)
    records = np.zeros(next(iter(members.values())).shape[:rank], dtype)
    for name, member in members.items():
        records[name] = member
    return records[()] if rank == 0 else records
