"""Runs `search.gs` for a few generations at a time, on this machine."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray

import gpuvm

from . import _trees
from ._problem import SQUARED_ERROR, Problem
from ._table import Table
from ._trees import Trees

# An epoch is one run of the script, in which the rows stay the same. It has at most this many
# generations, and under a time limit, seconds.
EPOCH = 16
_LONGEST_EPOCH = 0.5


class Front(NamedTuple):
    """The best tree of each size. A size that has none has an infinite loss."""

    trees: Trees
    losses: NDArray[np.float32]
    exact: float  # A loss that is only rounding.

    @property
    def exact_size(self) -> int | None:
        return next(iter(np.flatnonzero(self.losses <= self.exact).tolist()), None)

    @property
    def best(self) -> Trees:
        """The trees that no smaller one matches."""
        return self.trees[self.losses < np.minimum.accumulate(np.r_[np.inf, self.losses[:-1]])]


def choose_tier(tier: str | None) -> str:
    """A search is long, so `auto` compiles it for the GPU at once, if there is one."""
    tier = tier or os.environ.get("GPUVM_TIER") or "auto"
    if tier != "auto":
        return tier
    try:
        gpuvm.DeviceArray([0])
    except gpuvm.DeviceError:
        return "cpu"
    return "jit"


# The params of `search.gs` for each population.
_SCOUTS = {"focus": 0.05, "parsimony": 0.3, "lifespan": 24, "mixing": 0.02, "scales": False}
_MAIN = {"focus": 0.3, "parsimony": 0.02, "lifespan": 128, "bias": 0.5}
_GPU_POPULATION = 2048
_SCOUT_ROWS, _SCOUT_SIZE, _SCOUT_COEFFICIENTS = 64, 30, 12
# A formula's values must stay this near to the targets, as a multiple of their range.
_REACH = 30


class Population:
    """Some islands, and their elites."""

    def __init__(self, problem: Problem, children: int, **params: Any) -> None:
        sizes = params["max_size"] + 1
        self.problem, self.children, self.params = problem, children, params
        self.elites = _trees.empty(max(2, children // (2 * sizes)), sizes, problem.length)

    def breed(self, rows: Table, migrants: Trees, tier: str, capacity: int, **params: Any) -> Front:
        """Runs the script once, with a `capacity` of that many coefficients in a tree."""
        exact = float(np.float32(max(rows.rounding_loss(self.problem, 1e-6), 1e-36)))
        results = self.problem.script("search.gs", tier, self.problem.length, capacity)(
            x=rows.x,
            y=rows.y,
            weights=rows.weights,
            box={"low": rows.box[:, 0], "high": rows.box[:, 1]},
            exact=exact,
            allowed=self.problem.allowed,
            most_coefficients=min(capacity, max(2, len(rows.y) // 2)),
            population=max(self.children, self.elites[..., 0].size + len(migrants)),
            founders=self.elites,
            migrants=migrants,
            **self.params | params,
        )
        self.elites = results["elites"]
        return Front(results["front"], results["front_losses"], exact)


@dataclass
class Search:
    """Two populations, which run at the same time.

    The scouts are many small trees, each fitted to a few rows. That is the quickest way to find an
    exact law, and it finds parts for the main population, which fits large trees to many rows.
    """

    problem: Problem
    seed: int
    population_size: int | None
    tier: str | None
    generation: int = 0
    populations: list[Population] = field(default_factory=list)
    age: int = 0  # The generations since the populations were made.
    pace: float = 0  # The seconds that a generation last took.

    def run(self, table: Table, migrants: Trees, generations: int, seconds: float) -> Front:
        """Runs an epoch of at least one generation, and else within both limits."""
        start, tier = time.perf_counter(), choose_tier(self.tier)
        self.populations = self.populations or self._populations(table, tier)
        scouts, main = self.populations
        # The first epochs are short, since an easy problem needs no more.
        count = min(generations, EPOCH, max(self.age, 1))
        if self.pace and seconds < np.inf:
            count = max(1, min(count, int(min(seconds, _LONGEST_EPOCH) / self.pace)))

        few = self._relative(table.window(self.generation * _SCOUT_ROWS, _SCOUT_ROWS))
        # Late in a long search, the gains are so small that it takes more rows to see them.
        rows = 2048 + 8 * self.age
        many, capacity = table.window(self.generation * rows, rows), self._capacity(tier)
        span = {"first": self.generation, "generations": count}
        with ThreadPoolExecutor(1) as pool:
            found = pool.submit(scouts.breed, few, migrants[:0], tier, _SCOUT_COEFFICIENTS, **span)
            main.breed(many, migrants, tier, capacity, **span)
        front = main.breed(many, found.result().best, tier, capacity, **span | {"generations": 0})
        self.generation, self.age = self.generation + count, self.age + count
        self.pace = (time.perf_counter() - start) / count
        return front

    def _populations(self, table: Table, tier: str) -> list[Population]:
        problem = self.problem
        size = self.population_size or (48 * cpu_count() if tier == "cpu" else _GPU_POPULATION)
        reach = _REACH * np.ptp(table.y)
        scouts = Population(
            problem,
            # It takes that many small trees to fill a GPU.
            16 * size if size >= _GPU_POPULATION else 4 * size,
            seed=4 * self.seed,
            max_size=min(problem.max_size, _SCOUT_SIZE),
            **_SCOUTS,
        )
        main = Population(
            problem,
            size,
            seed=4 * self.seed + 2,
            max_size=problem.max_size,
            has_squares=problem.has_squares,
            low=table.y.min() - reach,
            high=table.y.max() + reach,
            **_MAIN,
        )
        return [scouts, main]

    def _capacity(self, tier: str) -> int:
        """The coefficients that a main tree has room for. A CPU spends most of its time on their
        square, used or not, so there the capacity grows only when the front needs it."""
        if tier == "cpu" and not self.population_size:
            elites = self.populations[1].elites
            if _trees.count_coefficients(elites).max() < _SCOUT_COEFFICIENTS - 1:
                return _SCOUT_COEFFICIENTS
        return self.problem.coefficients

    def _relative(self, table: Table) -> Table:
        """Weights for relative error. Among few rows, only the largest targets would count."""
        typical = np.median(np.abs(table.y))
        if self.problem.loss != SQUARED_ERROR or typical == 0:
            return table
        weights = table.weights / (1 + (table.y / typical) ** 2)
        return replace(table, weights=weights / weights.sum())
