"""Everything that can go wrong. The public classes show, and are pickled, as `gpuvm`'s own."""

from typing import Literal, NamedTuple


class Diagnostic(NamedTuple):
    """One thing that the compiler has to say."""

    message: str
    file: str
    """The name of the script or library at fault, or that of a body, such as `model[3]`."""
    line: int
    """From 1. It is 0 if the fault has no place, as in a damaged `.gvm` file."""
    column: int
    """The character in that line, from 1, or else 0."""
    severity: Literal["error", "warning"]
    hints: tuple[str, ...]
    body: int | None
    """If it is about a body of an `extern fn`, that body's index among the texts."""


Diagnostic.__module__ = "gpuvm"


class Error(Exception):
    """The base of gpuvm's exceptions. The process stays usable after any of them."""

    __module__ = "gpuvm"

    def __str__(self) -> str:
        """The message, with control characters escaped: it may quote a stranger's names."""
        from . import _native  # It imports this module.

        return _native.printable(super().__str__())


class CompileError(Error):
    """A bad script, formula or bytecode file. Its text is the diagnostic, excerpts included."""

    __module__ = "gpuvm"

    diagnostics: tuple[Diagnostic, ...] = ()
    """The same faults as data, in the order of the text."""


class InputError(Error):
    """An argument is missing, unknown or unfit. No array has been written."""

    __module__ = "gpuvm"


class UnknownName(CompileError, InputError):
    """A formula names what it was not given, which may be the fault of either."""


class DeviceError(Error):
    """There is no usable GPU, memory ran out, or the driver failed."""

    __module__ = "gpuvm"


class Trap(Error):
    """A script was stopped. What it had written is unspecified."""

    __module__ = "gpuvm"

    script: str = ""
    """The name of the script, or of a body, such as `model[3]`."""
    line: int = 0
    """The line, from 1."""
    item: tuple[int, ...] = ()
    """The loop variables of the lowest failing item; empty in top-level code."""
    iteration: tuple[int, ...] = ()
    """The iteration of each top-level loop that it was in, outermost first."""


class Timeout(Trap):
    """A run took longer than its `timeout`. It has no script, line or item."""

    __module__ = "gpuvm"


class CompileWarning(UserWarning):
    """A script or formula is valid, but may not do what was meant."""

    __module__ = "gpuvm"
