"""gpuvm, through its Python package."""

import functools
from typing import Any

from cases import Case

import gpuvm
from runners import Call


@functools.cache
def script_of(source: str, tier: Any, fast_math: bool) -> Any:
    return gpuvm.compile(source, tier=tier, fast_math=fast_math)


def prepare(case: Case, tier: str, fast_math: bool = False) -> Call:
    script, arguments = script_of(case.script(), tier, fast_math), case.inputs | case.params
    arguments["y"] = case.blank()
    return lambda: script(**arguments)["y"]
