"""Tells the runtime how to start the process that fills its kernel cache."""

import os
import sys

from . import _native

# The child takes this copy of the package, and nothing from its working folder.
_PROGRAM = "import sys; sys.path[0] = sys.argv.pop(1); import gpuvm.__main__ as it; it.main()"


def install() -> None:
    # In an application that embeds Python, the executable is the application.
    program = sys.executable or ""
    if os.path.basename(program).lower().startswith("python") and not hasattr(sys, "frozen"):
        parent = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        _native.set_command([program, "-c", _PROGRAM, parent])
