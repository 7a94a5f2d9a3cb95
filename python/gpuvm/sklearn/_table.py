"""The training rows: sampled, in a canonical order, and in units that suit single precision."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ._formula import Input, Sum, add, atom, number, rebuild, scale
from ._problem import SQUARED_ERROR, Problem

Floats = NDArray[np.float64]

MOST_ROWS = 1 << 17
# Poles are kept this far from the data, as a share of each column's range.
_MARGIN = 0.02


class Unit(NamedTuple):
    """The search sees `(value - shift) / scale`."""

    shift: Fraction = Fraction(0)
    scale: Fraction = Fraction(1)

    @classmethod
    def of(cls, low: float, high: float) -> Self:
        """A law is simplest in its own units, so those are kept unless they are extreme."""
        shift, half = Fraction(0), high / 2 - low / 2
        if 0 < 100 * half < abs(low + half):
            step = Fraction(10) ** math.floor(math.log10(half))
            shift = round(Fraction(low + half) / step) * step
        largest = max(abs(low - shift), abs(high - shift))
        if largest == 0 or 1e-3 <= largest <= 1e3:
            return cls(shift)
        return cls(shift, Fraction(10) ** math.floor(math.log10(largest)))

    def inward(self, value: Sum) -> Sum:
        return scale(add([*value.terms, *number(-self.shift).terms]), 1 / self.scale)

    def outward(self, value: Sum) -> Sum:
        return add([*scale(value, self.scale).terms, *number(self.shift).terms])


@dataclass(frozen=True)
class Table:
    x: Floats
    y: Floats
    weights: Floats  # They add up to 1.
    box: Floats  # The least and greatest of each column, with a margin.
    observations: float  # How many independent rows these are worth.
    precision: float  # The relative error of a number as it was given.

    @classmethod
    def read(
        cls, x: NDArray[Any], y: NDArray[Any], weights: Floats, names: Sequence[str], seed: int
    ) -> Self:
        if (weights == 0).any():
            x, y, weights = (it[weights > 0] for it in (x, y, weights))
        low, high = (np.asarray(it, np.float64) for it in (x.min(axis=0), x.max(axis=0)))
        for column in np.flatnonzero(~(np.isfinite(low) & np.isfinite(high))).tolist():
            what = "a missing value (NaN)" if np.isnan(low[column]) else "an infinity"
            raise ValueError(f"X has {what} in column {names[column]}; drop or fill those rows")
        if np.isnan(largest := float(np.abs(y.astype(np.float64)).max())):
            raise ValueError("y has a missing value; drop those rows")
        if 0 < largest < 1e-120 or largest > 1e150:
            raise ValueError(f"y reaches {largest:g}, whose square is out of range; rescale it")
        margin = _MARGIN * high - _MARGIN * low
        below = np.where(low >= 0, np.maximum(low - margin, low / 2), low - margin)
        above = np.where(high <= 0, np.minimum(high + margin, high / 2), high + margin)

        if len(y) > MOST_ROWS:
            kept = np.sort(np.random.default_rng(seed).choice(len(y), MOST_ROWS, replace=False))
            x, y, weights = x[kept], y[kept], weights[kept]
        # Sorting by a hash shuffles the rows, and merges equal ones. So their order does not
        # matter, and a weight of 2 is the same as a second copy.
        rows = np.column_stack([x, y]).astype(np.float64) + 0.0
        _, first, group = np.unique(_hashes(rows, seed), return_index=True, return_inverse=True)
        if not 1e-100 < weights.max() < 1e100:
            weights = weights / weights.max()
        rows, weights = rows[first], np.bincount(group, weights).astype(np.float64)
        with np.errstate(over="ignore"):
            is_single = (rows[:, -1].astype(np.float32) == rows[:, -1]).all() or x.dtype == "f4"
        shares = weights / weights.sum()
        box = np.column_stack([below, above])
        precision = 1e-7 if is_single else 1e-12
        observations = _observations(rows[:, -1], weights)
        return cls(rows[:, :-1], rows[:, -1], shares, box, observations, precision)

    def window(self, start: int, count: int) -> Self:
        """`count` rows from `start`, wrapping around at the end; or all, if that is no more."""
        if count >= len(self.y):
            return self
        rows = np.arange(start, start + count) % len(self.y)
        share = self.weights[rows].sum()
        return replace(
            self,
            x=self.x[rows],
            y=self.y[rows],
            weights=self.weights[rows] / share,
            observations=self.observations * count / len(self.y),
        )

    def rounding_loss(self, problem: Problem, precision: float) -> float:
        """The loss of a formula whose only error is rounding to this relative `precision`."""
        spread = math.sqrt(self.weights @ (self.y - self.weights @ self.y) ** 2)
        error = precision * (3 * spread + 0.3 * np.abs(self.y))
        if problem.losses(self.y, self.y).any():
            return 0.0
        return float(self.weights @ problem.losses(self.y, self.y + error))


def _hashes(rows: Floats, seed: int) -> NDArray[np.uint64]:
    hashes = np.full(len(rows), seed, np.uint64)
    for column in np.ascontiguousarray(rows.T).view(np.uint64):
        for _ in range(2):
            hashes = (hashes ^ column ^ (hashes >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
            column = column >> np.uint64(32)
    return hashes


def _observations(y: Floats, weights: Floats) -> float:
    """Kish's effective sample size. Only where `y` has few values do rows coincide by chance, so
    only there is each copy of a row evidence of its own."""
    is_discrete = 2 * len(np.unique(y)) <= len(y)
    if is_discrete and (weights == weights.round()).all() and weights.sum() < 2**53:
        return float(weights.sum() / np.gcd.reduce(weights.astype(np.int64)))
    return float(1 / ((weights / weights.sum()) ** 2).sum())


def _target_unit(y: Floats, problem: Problem) -> tuple[Unit, float]:
    """A unit that only multiplies the loss by some number, and that number."""
    largest = float(np.abs(y).max())
    best = Unit.of(float(y.min()), float(y.max()))
    if problem.loss == SQUARED_ERROR or best == Unit():
        return best, float(best.scale) ** 2
    some = y[:1024]
    pairs = np.tile(some, 3), np.ravel(some + np.outer([1, 1e-2, 1e-4], np.roll(some, 1) - some))
    losses = problem.losses(*pairs)
    for unit in (best, Unit.of(-largest, largest)):
        scaled = problem.losses(*((it - float(unit.shift)) / float(unit.scale) for it in pairs))
        with np.errstate(all="ignore"):
            ratio = float(losses.sum() / scaled.sum())
            if np.allclose(ratio * scaled, losses, rtol=1e-3, atol=1e-12 * losses.max()):
                return unit, ratio
    if not 1e-15 < largest < 1e15:
        raise ValueError(f"y reaches {largest:g}, which is extreme for this loss; rescale both")
    return Unit(), 1.0


@dataclass(frozen=True)
class Units:
    """Which columns the search sees, and in what units."""

    columns: tuple[int, ...]
    inputs: tuple[Unit, ...]
    target: Unit
    loss_scale: float  # A loss in the caller's units, over the same in these.

    @classmethod
    def of(cls, table: Table, problem: Problem) -> Self:
        columns = np.flatnonzero(table.x.min(axis=0) < table.x.max(axis=0)).tolist()
        inputs = tuple(Unit.of(*table.box[column].tolist()) for column in columns)
        return cls(tuple(columns), inputs, *_target_unit(table.y, problem))

    def of_table(self, table: Table) -> Table:
        shifts, scales = np.array(self.inputs, np.float64).reshape(-1, 2).T
        return replace(
            table,
            x=(table.x[:, self.columns] - shifts) / scales,
            y=(table.y - float(self.target.shift)) / float(self.target.scale),
            box=(table.box[self.columns, :] - shifts[:, None]) / scales[:, None],
        )

    def outward(self, formula: Sum) -> Sum:
        """A formula of the search's, for the caller's table."""

        def variable(it: Input) -> Sum:
            return self.inputs[it.column].inward(atom(Input(self.columns[it.column])))

        return self.target.outward(rebuild(formula, variable=cache(variable)))

    def inward(self, formula: Sum, table: Table) -> Sum:
        def variable(it: Input) -> Sum:
            if it.column not in self.columns:
                return number(float(table.x[0, it.column]))
            index = self.columns.index(it.column)
            return self.inputs[index].outward(atom(Input(index)))

        return self.target.inward(rebuild(formula, variable=cache(variable)))
