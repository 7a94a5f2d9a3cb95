"""The primitives and the loss, and the scripts that are compiled for them."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import gpuvm

from ._formula import KNOWN_FUNCTIONS, Sum, operations
from ._printing import text

SOURCES = Path(__file__).with_name("search")
# The primitives that `trees.gs` builds all arithmetic from.
ARITHMETIC = ("+", "*", "inv", "square")
SQUARED_ERROR = "(y - prediction) ** 2"

_MOST_PRIMITIVES = 60
_SYNONYMS = {
    **dict.fromkeys(["+", "-", "add", "sub"], ("+",)),
    **dict.fromkeys(["*", "mul"], ("*",)),
    **dict.fromkeys(["/", "div", "inv"], ("*", "inv")),
    **dict.fromkeys(["**", "^"], ("pow",)),
    "neg": (),
}
# Formulas are simplified by what these names usually mean.
_RESERVED = {*KNOWN_FUNCTIONS, *ARITHMETIC, "loss", "y", "prediction"}
_SPELLINGS_OF_SQUARED_ERROR = {
    form.format(error)
    for error in ("y-prediction", "prediction-y")
    for form in ("({})**2", "({})**2.0", "square({})", "pow({},2)", "({0})*({0})")
}
# A formula knows these, and a script does not.
_PRELUDE = """fn inv(a: f32) -> f32 { return 1 / a }
fn square(a: f32) -> f32 { return a * a }
fn cube(a: f32) -> f32 { return a * a * a }
"""


@dataclass(frozen=True)
class Problem:
    primitives: tuple[str, ...]  # By token.
    arities: tuple[int, ...]
    chosen: frozenset[str]
    own: tuple[tuple[str, str], ...]  # The name and source of each of the caller's functions.
    loss: str
    max_size: int
    files: tuple[tuple[str, str], ...]  # The name and source of each script.

    @classmethod
    def read(
        cls,
        primitives: str | Iterable[str],
        loss: str | None,
        max_size: int,
        folder: str | os.PathLike[str] | None,
    ) -> Self:
        """Compiles the caller's texts by themselves, so that an error shows only those."""
        if isinstance(primitives, str):
            primitives = primitives.replace(",", " ").split()
        named: list[str] = []
        own: dict[str, str] = {}
        for index, entry in enumerate(primitives):
            if not isinstance(entry, str):
                raise TypeError(f"primitives[{index}] must be a name or source text, not {entry!r}")
            if declared := _declared(entry):
                if taken := {*declared} & _RESERVED:
                    raise ValueError(f"primitives[{index}] needs another name than `{min(taken)}`")
                own[declared[-1]] = entry.strip()
            else:
                named += _SYNONYMS.get(entry.strip(), [entry.strip()])
        chosen = frozenset([*named, *own])
        if not chosen or len(chosen) > _MOST_PRIMITIVES:
            raise ValueError(f"there must be 1 to {_MOST_PRIMITIVES} primitives, not {len(chosen)}")

        # Sorted, so that the same set in any order finds its kernels in the cache.
        tokens = (*ARITHMETIC, *sorted(set(named) - {*ARITHMETIC, *own}), *own)
        definitions = _PRELUDE + _retyped("\n".join(own.values()), "f32")
        source = f"{definitions}\nprimitives P = [{', '.join(tokens)}]"
        arities = gpuvm.compile(source, name="primitives").primitives("P").arities
        if len(arities) != len(tokens):
            raise ValueError("each of `primitives` must be one name, or the source of a function")

        loss = SQUARED_ERROR if loss is None else loss.strip().replace("^", "**")
        gpuvm.compile(f"{definitions}\n{_loss_function(loss)}", name="loss")
        if "".join(loss.split()) in _SPELLINGS_OF_SQUARED_ERROR:
            loss = SQUARED_ERROR
        if not re.search(r"\bprediction\b", loss):
            raise ValueError(f"the loss must depend on `prediction`, and `{loss}` does not")

        if folder is not None and not Path(folder, "search.gs").is_file():
            raise ValueError(f"`search` must be a folder with a search.gs, and {folder} has none")
        paths = [*SOURCES.glob("*.gs"), *Path(folder or SOURCES).glob("*.gs")]
        files = {path.name: path.read_text(encoding="utf-8-sig") for path in paths}
        return cls(
            tokens, arities, chosen, tuple(own.items()), loss, max_size, tuple(files.items())
        )

    @property
    def has_squares(self) -> bool:
        return "square" in self.chosen

    @property
    def allowed(self) -> int:
        """A bit for each token that the search may use. A square is a product, however written."""
        names = self.chosen | ({"square"} if "*" in self.chosen else set())
        return sum(1 << token for token, name in enumerate(self.primitives) if name in names)

    @property
    def definitions(self) -> str | None:
        return _retyped("\n".join(source for _, source in self.own), "f64") or None

    @property
    def length(self) -> int:
        """Room for the largest tree and a mutation. Few lengths mean few kernels to compile."""
        return max(64, -(-(self.max_size + 14) // 32) * 32)

    @property
    def coefficients(self) -> int:
        return 24 if self.max_size <= 64 else 32

    def values(self, formula: Sum, x: NDArray[np.float64]) -> NDArray[np.float64]:
        names = [f"`the table`[:, {column}]" for column in range(x.shape[1])]
        source = text(formula, names, self.has_squares)
        values = gpuvm.eval(source, {"the table": x}, definitions=self.definitions, tier="cpu")
        return np.array(np.broadcast_to(values, len(x)), np.float64)

    def text(
        self, formula: Sum, names: list[str], x: NDArray[np.float64], integers: dict[int, Any]
    ) -> str:
        """The columns in `integers` have those types. They are cast if `eval` would otherwise
        refuse them, or overflow on the rows `x`."""
        plain = text(formula, names, self.has_squares)
        if not integers:
            return plain
        x = x[[*x.argmin(axis=0), *x.argmax(axis=0), *range(min(len(x), 1024))]]
        # The greatest 64-bit integers have been rounded up, out of their type's range.
        with np.errstate(invalid="ignore"):
            typed = {
                name.strip("`"): x[:, column].astype(integers.get(column, np.float64))
                for column, name in enumerate(names)
            }
        with suppress(gpuvm.Error):
            values = gpuvm.eval(plain, typed, definitions=self.definitions, tier="cpu")
            if np.allclose(values, self.values(formula, x), rtol=1e-9, atol=0):
                return plain
        # A column called `f64` hides that function.
        as_float = "(1.0*{})" if "f64" in names else "f64({})"
        cast = [
            as_float.format(name) if column in integers else name
            for column, name in enumerate(names)
        ]
        return text(formula, cast, self.has_squares)

    def losses(self, y: NDArray[Any], prediction: NDArray[Any]) -> NDArray[np.float64]:
        operands = {"y": y, "prediction": prediction}
        values = gpuvm.eval(self.loss, operands, definitions=self.definitions, tier="cpu")
        return np.broadcast_to(np.asarray(values, np.float64), y.shape)

    def check_loss(self, y: NDArray[Any]) -> None:
        losses = self.losses(np.r_[y, y], np.r_[y, np.roll(y, 1)])
        if (losses < 0).any():
            raise ValueError(
                f"the loss must never be negative, but `{self.loss}` gives {losses.min()}"
            )
        if not np.isfinite(losses).any():
            raise ValueError(f"the loss `{self.loss}` is not finite for any of these targets")

    def check_names(self, columns: Iterable[str]) -> None:
        """Unlike the built-ins, these functions cannot share a name with an operand."""
        own = (name for _, source in self.own for name in _declared(source))
        if taken := {*own, *self.chosen & {"cube"}}.intersection(columns):
            raise ValueError(f"the column `{min(taken)}` has the name of a primitive; rename one")

    def can_write(self, formula: Sum, earlier: Self) -> bool:
        """Whether it still has all that a formula of an `earlier` problem needs."""
        kept = set(zip(self.primitives, self.arities)) & set(
            zip(earlier.primitives, earlier.arities)
        )
        removed = earlier.chosen - {name for name, _ in kept if name in self.chosen}
        return not removed & operations(formula)

    def script(
        self, name: str, tier: str, length: int, coefficients: int, real: str = "f32"
    ) -> Callable[..., dict[str, Any]]:
        """The script `name`, for trees with this much room, whose floats are all of type `real`."""
        header = "\n".join(
            [
                _PRELUDE,
                *(source for _, source in self.own),
                f"primitives P = [{', '.join(self.primitives)}]",
                f"const FIRST_OWN = {len(self.primitives) - len(self.own)}",
                f"const IS_LEAST_SQUARES = {str(self.loss == SQUARED_ERROR).lower()}",
                _loss_function(self.loss),
                f"const LEN = {length}",
                f"const COEFFICIENTS = {coefficients}",
            ]
        )
        # With a leading `_`, the caller's names stay in their library, and cannot clash with ours.
        for function in {it for _, source in self.own for it in _declared(source)}:
            header = re.sub(rf"(?<!\w){function}(?=\s*\(|,|\])", f"_{function}", header)
        files = dict(self.files) | {"problem.gs": _retyped(header, "f32")}
        if real != "f32":
            files = {file: _retyped(source, real) for file, source in files.items()}
        script, folder = _load(name, tier, tuple(files.items()))

        def run(**arguments: Any) -> dict[str, Any]:
            try:
                return script(**arguments)
            except gpuvm.Trap as trap:
                self._relocate(trap, folder + os.sep)
                raise

        return run

    def _relocate(self, trap: gpuvm.Trap, folder: str) -> None:
        """Makes a trap name the caller's primitive, and no file in a `folder` that is gone."""
        rest = str(trap).removeprefix(f"{trap.script}:{trap.line}").replace(folder, "")
        trap.script = trap.script.removeprefix(folder)
        line = trap.line - _PRELUDE.count("\n") - 1
        for function, source in self.own:
            lines = source.count("\n") + 1
            if trap.script == "problem.gs" and 1 <= line <= lines:
                trap.script, trap.line = function, line
            line -= lines
        trap.args = (f"{trap.script}:{trap.line}{rest}",)


def _declared(source: str) -> list[str]:
    return re.findall(r"\bfn\s+(\w+)", re.sub("#.*", "", source))


def _retyped(source: str, real: str) -> str:
    return re.sub(r"\bf(32|64)\b", real, source)


def _loss_function(loss: str) -> str:
    return f"fn loss(y: f32, prediction: f32) -> f32 {{\n    return {_retyped(loss, 'f32')}\n}}"


@lru_cache(maxsize=32)
def _load(name: str, tier: Any, files: tuple[tuple[str, str], ...]) -> tuple[gpuvm.Script, str]:
    with tempfile.TemporaryDirectory(prefix="gpuvm-search-") as folder:
        for file, source in files:
            Path(folder, file).write_text(source, encoding="utf-8")
        return gpuvm.load(Path(folder, name), tier=tier), folder
