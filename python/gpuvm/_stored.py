"""What pickles call. They name this module and its functions, so neither may ever be renamed.

A script is stored as `script(version, *fields)`. Version 1's fields are the contents of a `.gvm`
file, which has a version of its own, and then the `OPTIONS`.
"""

from functools import lru_cache
from typing import Any

from . import _native
from ._errors import CompileError

VERSION = 1
OPTIONS = ("tier", "fast_math", "fuel", "timeout", "memory", "device")


def reduce(bytecode: bytes, options: dict[str, Any]) -> tuple[Any, ...]:
    return script, (VERSION, bytecode, *(options[name] for name in OPTIONS))


@lru_cache(maxsize=64)
def script(version: int, *fields: Any) -> _native.Script:
    """Cached, so that a worker compiles and promotes a script once, however often it is sent."""
    if version != VERSION:
        raise CompileError(
            f"this script was pickled in format {version}, "
            f"but gpuvm {_native.__version__} reads only format {VERSION}"
        )
    bytecode, *options = fields
    return _native.restore(bytecode, **dict(zip(OPTIONS, options, strict=True)))


def bodies(
    owner: _native.Script, name: str, texts: tuple[str, ...], *fields: Any
) -> _native.Bodies:
    """Some release has accepted these texts, so what has since become an error is let pass.

    The `fields`, which the first release did not store, are the dialect, the inputs and the errors.
    """
    return owner._stored_bodies(name, texts, *fields)
