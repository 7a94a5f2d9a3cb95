import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Protocol, Self, TypeAlias, final

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._errors import Error

__all__ = [
    "Bodies",
    "DeviceArray",
    "Pending",
    "Primitives",
    "Script",
    "__version__",
    "command",
    "compile",
    "eval",
    "load",
    "needs",
    "printable",
    "restore",
    "run_batch",
    "spelled",
    "submit",
]

__version__: str

_Tier: TypeAlias = Literal["auto", "cpu", "interp", "jit"]
_Dialect: TypeAlias = Literal["standard", "gplearn", "operon"]

class _Table(Protocol):
    """A mapping, a data frame or a structured array."""

    def __getitem__(self, name: str, /) -> Any: ...

@final
class Script:
    def __call__(self, table: _Table | None = None, /, **arguments: Any) -> dict[str, Any]: ...
    def submit(self, table: _Table | None = None, /, **arguments: Any) -> Pending: ...
    def vjp(
        self, table: _Table | None = None, /, *, wrt: Iterable[str] | None = None, **arguments: Any
    ) -> tuple[dict[str, Any], Pullback]: ...
    def _vjp(
        self, table: _Table | None, arguments: dict[str, Any], wrt: Iterable[str] | None
    ) -> tuple[dict[str, Any], Pullback]: ...
    def bodies(
        self,
        name: str,
        texts: str | Iterable[str],
        *,
        on_error: Literal["raise", "trap"] = "raise",
        dialect: _Dialect | None = None,
        inputs: Iterable[str] | None = None,
    ) -> Bodies: ...
    def primitives(self, name: str) -> Primitives: ...
    @property
    def last_tier(self) -> Literal["cpu", "interp", "jit"] | None: ...
    def _stored_bodies(
        self,
        name: str,
        texts: Iterable[str],
        dialect: str | None = None,
        inputs: list[str] | None = None,
        errors: dict[int, str] | None = None,
    ) -> Bodies: ...
    def _check_shardable(self, size: str, bodies: list[Bodies]) -> None: ...
    def _declarations(self) -> list[tuple[str, str, str, list[str]]]: ...

@final
class Pending:
    @property
    def results(self) -> dict[str, Any]: ...
    def wait(self) -> dict[str, Any]: ...
    def done(self) -> bool: ...

@final
class Pullback:
    def __call__(
        self, results: Mapping[str, Any] | None = None, /, **cotangents: Any
    ) -> dict[str, Any]: ...

@final
class Bodies:
    def __len__(self) -> int: ...
    @property
    def errors(self) -> dict[int, str]: ...
    @property
    def _notation(self) -> tuple[str, list[str]]: ...
    @property
    def _texts(self) -> tuple[str, ...]: ...

@final
class Primitives:
    @property
    def names(self) -> tuple[str, ...]: ...
    @property
    def arities(self) -> tuple[int, ...]: ...
    def encode(
        self, texts: str | Iterable[str], inputs: Iterable[str]
    ) -> tuple[NDArray[Any], NDArray[Any]]: ...
    def decode(self, code: Any, constants: Any | None, inputs: Iterable[str]) -> list[str]: ...
    def __len__(self) -> int: ...

@final
class Step:
    @property
    def name(self) -> str: ...
    @property
    def argument(self) -> str: ...
    @property
    def axes(self) -> list[int]: ...
    @property
    def keeps_axes(self) -> bool: ...
    @property
    def whole(self) -> str: ...
    @property
    def subtotals(self) -> list[list[str]]: ...
    @property
    def total(self) -> str: ...

@final
class DeviceArray:
    def __new__(cls, array: ArrayLike, device: int = 0) -> Self: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def device(self) -> int: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    def __copy__(self) -> Self: ...
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

def compile(
    source: str,
    *,
    name: str = "script",
    folder: str | os.PathLike[str] | None = None,
    tier: _Tier | None = None,
    fast_math: bool = False,
    fuel: int | None = None,
    timeout: float | None = None,
    memory: int | None = None,
    device: int | None = None,
) -> Script: ...
def load(
    path: str | os.PathLike[str],
    *,
    tier: _Tier | None = None,
    fast_math: bool = False,
    fuel: int | None = None,
    timeout: float | None = None,
    memory: int | None = None,
    device: int | None = None,
) -> Script: ...
def eval(
    formula: str,
    operands: _Table | ArrayLike | None = None,
    *,
    dialect: _Dialect | None = None,
    inputs: Iterable[str] | None = None,
    definitions: str | None = None,
    tier: _Tier | None = None,
    fast_math: bool = False,
    fuel: int | None = None,
    timeout: float | None = None,
    memory: int | None = None,
    device: int | None = None,
) -> Any: ...
def submit(
    formula: str,
    operands: _Table | ArrayLike | None = None,
    *,
    dialect: _Dialect | None = None,
    inputs: Iterable[str] | None = None,
    definitions: str | None = None,
    tier: _Tier | None = None,
    fast_math: bool = False,
    fuel: int | None = None,
    timeout: float | None = None,
    memory: int | None = None,
    device: int | None = None,
) -> Pending: ...
def run_batch(
    calls: Iterable[tuple[Script, Mapping[str, Any]]],
) -> list[dict[str, Any] | Error]: ...

# For the package's own modules.
def command(arguments: list[str]) -> int: ...
def finish_submitted() -> None: ...
def forget_submitted() -> None: ...
def needs(
    formula: str, operands: Any, **options: Any
) -> tuple[Any, str | None, list[tuple[str, int | None]], bool]: ...
def split(
    formula: str, operands: Any, **options: Any
) -> tuple[list[Step], str, list[tuple[str, int, int]]]: ...
def set_command(command: list[str]) -> None: ...
def printable(text: str) -> str: ...
def spelled(name: str) -> str: ...
def restore(bytecode: bytes, **options: Any) -> Script: ...
