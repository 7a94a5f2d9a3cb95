"""Makes the search's formulas fit to publish, and chooses one. All this runs on the CPU."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from . import _trees
from ._formula import (
    ONE,
    Input,
    Number,
    Pi,
    Sum,
    atom,
    coefficients,
    count_fitted,
    factor_out,
    multiply,
    number,
    rebuild,
    rounded,
    size,
)
from ._problem import SQUARED_ERROR, Problem
from ._table import Floats, Table, Units
from ._trees import Trees

# What it costs to describe a node, in nats.
_NODE = 2.0
_SCORED_ROWS = 1 << 15


class Model(NamedTuple):
    formula: Sum
    size: int
    loss: float
    risk: float  # See `search/bounds.gs`.


class Fitter:
    """Fits formulas' coefficients to a table, in double precision."""

    def __init__(self, problem: Problem, table: Table) -> None:
        self.problem, self.table = problem, table
        sample = table.window(0, 4096)
        # The losses that are only rounding: here, and in the search's single precision.
        self.exact = max(sample.rounding_loss(problem, table.precision), 1e-300)
        self.nearly_exact = sample.rounding_loss(problem, 2e-6)

    def __call__(self, formulas: Sequence[Sum], iterations: int, rows: int) -> list[Model]:
        """One that ends with a pole, and is not exact, stays as it was with an infinite loss."""
        problem, table = self.problem, self.table.window(0, rows)
        inputs = [atom(Input(column)) for column in range(table.x.shape[1])]
        numbers: list[float] = []

        def exact(meaning: Sum, value: float) -> int:
            if value not in numbers:
                inputs.append(meaning)
                numbers.append(value)
            return len(inputs) - len(numbers) + numbers.index(value)

        nodes = [_trees.to_nodes(formula, problem, exact) for formula in formulas]
        length = max(2 * problem.length, 1 << max(map(len, nodes)).bit_length())
        trees = _trees.stack(nodes, length, np.float64)
        capacity = 8 * math.ceil(max(1, _trees.count_coefficients(trees).max()) / 8)
        box = np.concatenate([table.box, np.c_[numbers, numbers]])
        results = problem.script("polish.gs", "cpu", length, capacity, "f64")(
            x=np.column_stack([table.x, np.tile(numbers, (len(table.y), 1))]),
            y=table.y,
            weights=table.weights,
            box={"low": box[:, 0], "high": box[:, 1]},
            trees=trees,
            iterations=iterations,
        )
        models = []
        for formula, tree, loss, risk in zip(
            formulas, trees, results["losses"].tolist(), results["risks"].tolist(), strict=True
        ):
            risk = 0 if loss <= self.nearly_exact else risk
            loss = loss if risk < math.inf else math.inf
            if iterations and loss < math.inf:
                formula = _trees.to_formula(tree, problem, inputs)
            models.append(Model(formula, size(formula, problem.has_squares), loss, risk))
        return models

    def tidy(self, formula: Sum) -> Sum:
        return factor_out(formula, self.problem.has_squares)


class Finisher:
    def __init__(self, problem: Problem, table: Table, units: Units) -> None:
        self.problem, self.table, self.units = problem, table, units
        self.scaled = Fitter(problem, units.of_table(table))
        self.raw = Fitter(problem, table)
        # Other losses converge more slowly.
        self.steps = 4 if problem.loss == SQUARED_ERROR else 16

    def formulas(self, trees: Trees) -> list[Sum]:
        inputs = [atom(Input(column)) for column in range(len(self.units.columns))]
        return [_trees.to_formula(tree, self.problem, inputs) for tree in trees]

    def is_exact(self, trees: Trees) -> bool:
        """Whether a tree that is exact in single precision stays so in double."""
        models = self.scaled(self.formulas(trees), 2 * self.steps, 1024)
        return any(model.loss <= self.scaled.exact for model in models)

    def __call__(self, trees: Trees, earlier: Iterable[Sum] = ()) -> tuple[list[Model], Model]:
        """The best formula of each size, and the one to use."""
        mean = number(float(self.scaled.table.weights @ self.scaled.table.y))
        polished = self._polished([mean, *self.formulas(trees)], self.steps, 4096)
        front = self._front(self.raw([*polished, *earlier], 0, _SCORED_ROWS))
        chosen = self._choice(front)

        inward = self.units.inward(chosen.formula, self.table)
        better = self._polished([inward], 4 * self.steps, len(self.table.y))
        (better_model,) = self.raw(better or [chosen.formula], 0, _SCORED_ROWS)
        if better_model.size <= chosen.size and better_model.loss < math.inf:
            chosen = better_model
        if chosen.loss <= max(1e-6 * front[0].loss, self.raw.exact):
            chosen = self._snapped(chosen)

        front, (chosen,) = self._rounded(front, (6, 10)), self._rounded([chosen], range(3, 16))
        front = self._front([chosen, *(it for it in front if it.size != chosen.size)])
        return front, chosen if chosen in front else self._choice(front)

    def _polished(self, formulas: Sequence[Sum], steps: int, rows: int) -> list[Sum]:
        """Fits in the search's units, where that is best conditioned, and gives the caller's."""
        models, polished = self.scaled(formulas, steps, rows), []
        for model in models:
            with suppress(OverflowError):
                formula = self.raw.tidy(self.units.outward(model.formula))
                if all(0 < abs(float(it)) < math.inf for it in coefficients(formula)):
                    polished.append(formula)
                    continue
            if model.loss == min(it.loss for it in models) < math.inf:
                why = "The best formula is left out, as its constants are out of range; rescale X."
                warnings.warn(why, stacklevel=5)
        return polished

    def _front(self, models: Iterable[Model]) -> list[Model]:
        front: list[Model] = []
        for model in sorted(models, key=lambda it: (it.size, it.loss)):
            least = front[-1].loss if front else math.inf
            if model.size <= self.problem.max_size and model.loss < least > self.raw.exact:
                front.append(model)
        return front

    def _choice(self, front: Sequence[Model]) -> Model:
        """The one that takes the fewest nats to describe, with its constants and its errors
        (Bartlett, Desmond and Ferreira, 2023)."""
        rows = self.table.window(0, _SCORED_ROWS).observations
        losses = np.maximum([model.loss for model in front], self.raw.exact)
        errors = rows / 2 * np.log(losses / losses[-1])
        if self.problem.loss != SQUARED_ERROR:
            errors = np.fmax(errors, 2 * rows * self._effects(front) ** 2)
        nats = [
            _NODE * model.size + model.risk + count_fitted(model.formula) * math.log(rows) / 2
            for model in front
        ]
        return front[int(np.argmin(nats + errors))]

    def _effects(self, front: Sequence[Model]) -> Floats:
        """How much worse each is than the last, row by row, in standard deviations. Under a robust
        loss, outliers that every formula misses would hide that in the totals."""
        table = self.table.window(0, _SCORED_ROWS)
        values = (self.problem.values(model.formula, table.x) for model in front)
        losses = np.array([self.problem.losses(table.y, it) for it in values])
        excess = losses - losses[-1]
        with np.errstate(all="ignore"):
            return np.asarray(excess @ table.weights / np.sqrt(excess**2 @ table.weights))

    def _snapped(self, model: Model) -> Model:
        """Makes constants exact, such as 0, 1 or 1/(4 pi), while the rest can make up for it."""
        rows = min(len(self.table.y), 512)
        (model,) = self.raw([model.formula], self.steps, rows)
        most = max(model.loss * (1 + 10 / rows), self.raw.exact)

        def rank(model: Model) -> tuple[int, int]:
            return model.size, count_fitted(model.formula)

        while trials := [self.raw.tidy(it) for it in _snaps(model.formula)]:
            fitted = self.raw(trials, 2 * self.steps, rows)
            best = min((it for it in fitted if it.loss <= most), key=rank, default=model)
            if rank(best) >= rank(model):
                break
            model = best
        return self.raw(
            [self.raw([model.formula], self.steps, _SCORED_ROWS)[0].formula], 0, _SCORED_ROWS
        )[0]

    def _rounded(self, models: Sequence[Model], digits: Sequence[int]) -> list[Model]:
        """Keeps the first number of `digits` that leaves the loss as it is, or else all."""
        trials = [[*(rounded(it.formula, n) for n in digits), it.formula] for it in models]
        tried = self.raw([formula for own in trials for formula in own], 0, 256)
        losses = np.minimum([it.loss for it in tried], 1e300).reshape(len(models), -1)
        full = losses[:, -1:]
        firsts = (np.abs(losses - full) <= 1e-6 * full + 1e-4 * self.raw.exact).argmax(axis=1)
        return self.raw(
            [own[first] for own, first in zip(trials, firsts, strict=True)], 0, _SCORED_ROWS
        )


def _snaps(formula: Sum) -> Iterator[Sum]:
    """The formula with all the constants snapped that are near to a simple number, and with one."""

    def replaced(change: Callable[[int, Number], Sum | None]) -> Sum:
        index = itertools.count()
        return rebuild(formula, lambda it: change(next(index), it) or number(it))

    yield replaced(lambda _, value: _simple(value))
    for place, value in enumerate(coefficients(formula)):
        options = {number(Fraction(0))}
        if isinstance(value, float):
            options |= {number(ONE if value > 0 else -ONE), _simple(value) or number(Fraction(0))}
        for option in sorted(options, key=repr):
            yield replaced(lambda index, _: option if index == place else None)  # noqa: B023


def _simple(value: Number) -> Sum | None:
    """A simple number that a fitted `value` is very near to: a small fraction, perhaps times a
    power of pi, or a short decimal."""
    if isinstance(value, Fraction) or not 0 < abs(value) < math.inf:
        return None
    for power in (0, 1, -1, 2, -2):
        ratio = value / math.pi**power
        near = Fraction(ratio).limit_denominator(32 if abs(ratio) < 1 else 8)
        if 0 < abs(near.numerator) <= 32 and abs(ratio / near - 1) < 1e-5:
            return multiply([(atom(Pi()), power)], near)
    decimal = Fraction(f"{value:.4g}")
    return number(decimal) if abs(value / decimal - 1) < 1e-6 else None
