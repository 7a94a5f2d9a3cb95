"""Keeps a fork from interrupting the imports that a first call makes.

NumPy and the modules that need it are imported on first use. If a thread were doing that when
another forked, the child would inherit the module's import lock, and hang in its own first call.
"""

import os
import threading
from importlib import import_module

LAZY_MODULES = ("_arrays", "_tables", "_stored")


def install() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_finish_imports)


def _finish_imports() -> None:
    if threading.active_count() > 1:
        for name in LAZY_MODULES:
            import_module(f".{name}", __package__)
