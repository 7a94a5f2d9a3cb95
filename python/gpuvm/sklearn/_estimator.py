"""The estimator."""

import math
import os
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from .._numbers import as_numpy
from . import _printing, _trees
from ._cluster import Cluster
from ._finish import Finisher
from ._formula import Sum
from ._problem import Problem
from ._search import Front, Search
from ._table import Table, Units
from ._trees import Trees

DEFAULT_PRIMITIVES = ("+", "-", "*", "/", "square", "sqrt", "exp", "log", "sin", "cos")
_DEFAULT_SECONDS = 10.0
# The most generations in which to look for a formula that is smaller than an exact one.
_PATIENCE = 24
# The same, if that is exact only in single precision, and so may be a close approximation.
_PATIENCE_IF_UNSURE = 400


class SymbolicRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Finds a formula for the target, on a GPU if there is one. See `docs/regression.md`.

    Parameters
    ----------
    max_time : float, optional
        Seconds for the fit. It is 10 if `generations` is not given either.
    generations : int, optional
        A limit on generations. With this alone, a seed gives the same formula on every tier.
    max_size : int, default=50
        The most nodes in a formula. A variable's coefficient is not counted.
    primitives : sequence of str
        Operators, names of built-in functions, and the source text of your own functions.
    loss : str, optional
        A formula of `y` and `prediction` that is never negative. The default is the squared error.
    population_size : int, optional
        The main population's children in a generation. By default it suits the machine.
    random_state : int or RandomState, optional
    warm_start : bool, default=False
        Whether `fit` starts from the formulas of the last one.
    verbose : bool, optional
        Whether to show progress on standard error. By default, if that is a terminal.
    tier : {"auto", "cpu", "interp", "jit"}, optional
    client : distributed.Client, optional
        A Dask cluster, whose workers each run a search and share their best formulas.
    search : path, optional
        A folder of `.gs` files to use in place of those of the same names.

    Attributes
    ----------
    formula_ : str
        The chosen formula, which `gpuvm.eval` reads.
    size_, loss_ : int, float
        Its nodes, and its mean loss on the training rows.
    pareto_front_ : list of dict
        The `size`, `loss` and `formula` of each formula that beats all smaller ones.
    definitions_ : str or None
        The source of your own primitives, for `gpuvm.eval`.
    generations_ : int
        The generations that have been bred, in earlier fits too under `warm_start`.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "max_time": [Interval(Real, 0, None, closed="right"), None],
        "generations": [Interval(Integral, 1, 10**9, closed="both"), None],
        "max_size": [Interval(Integral, 1, 500, closed="both")],
        "primitives": [str, list, tuple, set, frozenset, np.ndarray],
        "loss": [str, None],
        "population_size": [Interval(Integral, 1, 1 << 18, closed="both"), None],
        "random_state": ["random_state"],
        "warm_start": ["boolean"],
        "verbose": ["verbose", None],
        "tier": [StrOptions({"auto", "cpu", "interp", "jit"}), None],
        "client": [HasMethods(["submit", "nthreads"]), None],
        "search": [str, os.PathLike, None],
    }

    def __init__(
        self,
        *,
        max_time: float | None = None,
        generations: int | None = None,
        max_size: int = 50,
        primitives: str | Iterable[str] = DEFAULT_PRIMITIVES,
        loss: str | None = None,
        population_size: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        warm_start: bool = False,
        verbose: bool | None = None,
        tier: str | None = None,
        client: Any = None,
        search: str | os.PathLike[str] | None = None,
    ) -> None:
        self.max_time = max_time
        self.generations = generations
        self.max_size = max_size
        self.primitives = primitives
        self.loss = loss
        self.population_size = population_size
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.tier = tier
        self.client = client
        self.search = search

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Searches until a limit, an exact fit or Ctrl-C, and keeps the best that it has found."""
        before = dict(vars(self))
        try:
            self._fit(X, y, sample_weight)
        except BaseException:
            # An earlier formula must not be left with the names of another table.
            self.__dict__ = before
            raise
        return self

    def _fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> None:
        start = time.perf_counter()
        self._validate_params()
        problem = Problem.read(self.primitives, self.loss, int(self.max_size), self.search)
        resumes = self.warm_start and hasattr(self, "formula_")
        with _only_numbers(X=X, y=y, sample_weight=sample_weight):
            x, y = validate_data(
                self,
                X,
                y,
                reset=not resumes,
                dtype=[np.float64, np.float32],
                y_numeric=True,
                ensure_all_finite=False,
            )
            weights = _check_sample_weight(
                sample_weight, x, dtype=np.float64, ensure_non_negative=True
            )
        if not weights.any():
            raise ValueError("sample_weight must have a weight that is not zero")
        seed = int(check_random_state(self.random_state).randint(1 << 31))
        names = [_printing.quoted(name) for name in self._names()]
        problem.check_names(self._names())
        table = Table.read(x, np.asarray(y), weights, names, seed)
        problem.check_loss(table.y)
        units = Units.of(table, problem)
        finisher = Finisher(problem, table, units)

        earlier = self._formulas if resumes else []
        earlier = [it for it in earlier if problem.can_write(it, self._problem)]
        generation = self.generations_ if resumes else 0
        trees = _migrants([units.inward(it, table) for it in earlier], problem)
        if units.columns and np.ptp(table.y) > 0:
            # A population that followed the machine would make the result depend on it.
            size = self.population_size or (512 if self.generations and not self.max_time else None)
            search = Search(problem, seed, size, self.tier, generation)
            runner = Cluster(self.client, search) if self.client else search
            trees = self._run(runner, finisher, trees, start)
            generation = runner.generation

        front, chosen = finisher(trees, earlier)
        self._formulas: list[Sum] = [model.formula for model in front]
        self._chosen = chosen.formula
        self._problem: Problem = replace(problem, files=())
        integers = _integer_types(X)
        self.pareto_front_: list[dict[str, Any]] = [
            {"size": size, "loss": loss, "formula": problem.text(it, names, table.x, integers)}
            for it, size, loss, _ in front
        ]
        self.formula_ = self.pareto_front_[front.index(chosen)]["formula"]
        self.size_, self.loss_ = chosen.size, chosen.loss
        self.definitions_ = problem.definitions
        self.generations_: int = generation

    def _run(
        self, runner: Search | Cluster, finisher: Finisher, trees: Trees, start: float
    ) -> Trees:
        """Gives the best trees so far, however the search ends."""
        seconds = self.max_time or (math.inf if self.generations else _DEFAULT_SECONDS)
        # Some time is left for finishing the formulas.
        deadline = start + seconds - min(0.2 * seconds, 0.3)
        first, last = runner.generation, runner.generation + (self.generations or 10**9)
        migrants, exact_size, give_up = trees, None, math.inf
        shows = sys.stderr and sys.stderr.isatty() if self.verbose is None else self.verbose
        try:
            while True:
                left = last - runner.generation, deadline - time.perf_counter()
                front = runner.run(finisher.scaled.table, migrants, *left)
                trees, migrants = front.best, migrants[:0]
                if runner.generation <= first + 1:
                    # A wait for the kernels to compile must leave some time to use them.
                    deadline = max(deadline, time.perf_counter() + seconds / 3)
                self._observe(front, finisher, time.perf_counter() - start)
                if shows:
                    _show(front, finisher, runner.generation, time.perf_counter() - start)
                if front.exact_size != exact_size:
                    exact_size, give_up = front.exact_size, math.inf
                    if exact_size:
                        patience = min(runner.generation - first + 4, _PATIENCE)
                        if not finisher.is_exact(trees[-1:]):
                            patience = _PATIENCE_IF_UNSURE
                        give_up = runner.generation + patience
                if runner.generation >= min(last, give_up) or time.perf_counter() >= deadline:
                    break
        except KeyboardInterrupt:
            warnings.warn("The search was interrupted, and has kept its best so far.", stacklevel=4)
        if shows:
            print(file=sys.stderr)
        return trees

    def _observe(self, front: Front, finisher: Finisher, seconds: float) -> None:
        """Called after each epoch, for a subclass to follow the search."""

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """The values of `formula_`, in double precision."""
        check_is_fitted(self, "formula_")
        with _only_numbers(X=X):
            x = validate_data(self, X, reset=False, dtype=np.float64)
        return self._problem.values(self._chosen, x)

    def sympy(self) -> Any:
        """`formula_` as a SymPy expression, whose symbols have the columns' names."""
        check_is_fitted(self, "formula_")
        return _printing.to_sympy(self._chosen, self._names(), dict(self._problem.own))

    def _names(self) -> list[str]:
        numbered = (f"x{column}" for column in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", numbered))

    def __getstate__(self) -> dict[str, Any]:
        # A connection cannot be stored.
        return {**super().__getstate__(), "client": None}

    def __sklearn_clone__(self) -> Self:
        params = self.get_params(deep=False)
        shared = {"client": params.pop("client")}
        return type(self)(**{name: clone(it, safe=False) for name, it in params.items()}, **shared)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = self.max_time is not None or self.generations is None
        return tags


@contextmanager
def _only_numbers(**given: Any) -> Iterator[None]:
    """Goes around scikit-learn's checks, which take dates, text and masked elements for numbers.

    A frame is checked first, so that the error names a column. For all else theirs are the usual errors.
    """

    def check(are_frames: bool) -> None:
        for name, value in given.items():
            if value is not None and hasattr(value, "columns") == are_frames:
                try:
                    as_numpy(value, "f8")
                except (TypeError, ValueError) as error:
                    raise ValueError(f"{name} cannot be used: {error}") from None

    check(are_frames=True)
    yield
    check(are_frames=False)


def _integer_types(X: Any) -> dict[int, np.dtype[Any]]:
    """The type of each column that holds integers or booleans."""
    X = X if hasattr(X, "columns") else np.asarray(X)
    columns = (np.asarray(_safe_indexing(X, index, axis=1)) for index in range(X.shape[1]))
    return {index: it.dtype for index, it in enumerate(columns) if it.dtype.kind in "biu"}


def _migrants(formulas: Iterable[Sum], problem: Problem) -> Trees:
    trees = (_trees.to_nodes(formula, problem) for formula in formulas)
    return _trees.stack([it for it in trees if len(it) < problem.length], problem.length)


def _show(front: Front, finisher: Finisher, generation: int, seconds: float) -> None:
    loss = float(front.losses.min()) * finisher.units.loss_scale
    line = f"{seconds:.1f} s, generation {generation}: loss {loss:.4g}"
    print(
        f"\r{line} with {front.losses.argmin()} nodes".ljust(70),
        end="",
        file=sys.stderr,
        flush=True,
    )
