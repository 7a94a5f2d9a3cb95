"""Formulas in a normal form, a sum of products, whose constructors simplify as they build."""

import math
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple, TypeAlias

# A float is fitted, and a fraction is exact. Python's arithmetic carries that to its results.
Number: TypeAlias = float | Fraction
Base: TypeAlias = "Input | Pi | Call | Sum"
Factors: TypeAlias = "tuple[tuple[Base, int], ...]"


class Input(NamedTuple):
    column: int


class Pi(NamedTuple):
    name: str = "pi"


class Call(NamedTuple):
    name: str
    operands: "tuple[Sum, ...]"


class Term(NamedTuple):
    """A coefficient times some whole powers."""

    coefficient: Number
    factors: Factors = ()


class Sum(NamedTuple):
    terms: tuple[Term, ...]


ONE = Fraction(1)
_ODD = {"sin", "tan", "tanh", "sinh", "asin", "atan", "asinh", "atanh", "erf", "cbrt", "cube"}
_EVEN = {"cos", "cosh", "abs"}
KNOWN_FUNCTIONS = {*_ODD, *_EVEN, "exp", "log", "sqrt"}


def number(value: Number) -> Sum:
    return add([Term(value)])


def atom(base: Base) -> Sum:
    return Sum((Term(ONE, ((base, 1),)),))


def add(terms: Iterable[Term]) -> Sum:
    """Collects like terms, and puts them in order."""
    like: dict[Factors, Number] = {}
    for coefficient, factors in terms:
        like[factors] = like[factors] + coefficient if factors in like else coefficient
    kept = [Term(coefficient, factors) for factors, coefficient in like.items() if coefficient]
    if len(kept) > 1:
        kept.sort(key=lambda term: (not term.factors, _order(term.factors)))
    return Sum(tuple(kept))


def multiply(powers: Iterable[tuple[Sum, int]], coefficient: Number = ONE) -> Sum:
    """Collects like factors. A sum is multiplied out only by a number."""
    like: dict[Base, int] = {}
    for formula, power in powers:
        if len(formula.terms) > 1:
            like[formula] = like.get(formula, 0) + power
            continue
        own, factors = formula.terms[0] if formula.terms else Term(0.0)
        if own is not ONE:
            coefficient *= own**power if own or power > 0 else math.inf
        for base, exponent in factors:
            like[base] = like.get(base, 0) + exponent * power

    factors = tuple((base, power) for base, power in like.items() if power)
    if rewritten := _combine_functions(factors):
        return multiply(rewritten, coefficient)
    match factors:
        case ((Sum(terms), 1),):
            return add(Term(coefficient * own, factors) for own, factors in terms)
        case (_, _, *_):
            factors = tuple(sorted(factors, key=lambda it: _order((it,))))
    return Sum((Term(coefficient, factors),) if coefficient else ())


def _combine_functions(factors: Factors) -> list[tuple[Sum, int]] | None:
    """The same product with no power of a root and one `exp` at most, unless it is so already."""
    powers: list[tuple[Sum, int]] = []
    exponents: list[tuple[Sum, int]] = []
    has_changed = False
    for base, power in factors:
        match base:
            case Call("sqrt", (operand,)) if power % 2 == 0:
                powers.append((operand, power // 2))
                has_changed = True
            case Call("exp", (operand,)):
                exponents.append((operand, power))
                has_changed |= power != 1 or len(exponents) > 1
            case _:
                powers.append((_whole(base), power))
    if not has_changed:
        return None
    total = add(term for it, power in exponents for term in scale(it, Fraction(power)).terms)
    return [*powers, (call("exp", total), 1)]


def scale(formula: Sum, factor: Number) -> Sum:
    return multiply([(formula, 1)], factor)


def call(name: str, *operands: Sum) -> Sum:
    """A function's value, with any sign or constant moved out of it that can be."""
    match name, operands[0].terms:
        case "sqrt", ():
            return operands[0]
        case _, () if name in _ODD:
            return operands[0]
        case "exp" | "cos" | "cosh", ():
            return number(ONE)
        case "exp", (*terms, Term(float(shift), ())) if abs(shift) < 30:
            return scale(call(name, Sum(tuple(terms))), math.exp(shift))
        case "exp", (Term(Fraction(denominator=1) as power, ((Call("log", (inner,)), 1),)),):
            return multiply([(inner, int(power))])
        case "log", (Term(Fraction(numerator=1, denominator=1), ((Call("exp", (inner,)), 1),)),):
            return inner
        case "sqrt", (Term(float(inner), factors),) if inner > 0 and factors:
            return scale(call(name, Sum((Term(ONE, factors),))), math.sqrt(inner))
        case "sqrt", (Term(inner, factors),) if factors and all(it < 0 for _, it in factors):
            return multiply([(call(name, multiply([(operands[0], -1)])), -1)])
        case _, (first, *_) if name in _ODD | _EVEN and first.coefficient < 0:
            return scale(call(name, scale(operands[0], -ONE)), -ONE if name in _ODD else ONE)
    return atom(Call(name, operands))


def _whole(base: Base) -> Sum:
    return base if isinstance(base, Sum) else atom(base)


def _order(factors: Factors) -> str:
    """A key to sort by, which ignores the coefficients so that fitting them moves nothing."""

    def key(base: Base) -> str:
        match base:
            case Pi():
                return "0"
            case Input(column):
                return f"1{column:09}"
            case Sum(terms):
                return f"2({'+'.join(_order(term.factors) for term in terms)})"
            case Call(name, operands):
                return f"3{name}{','.join(map(key, operands))}"

    return "*".join(f"{key(base)}^{power}" for base, power in factors)


def rebuild(
    formula: Sum,
    coefficient: Callable[[Number], Sum] = number,
    variable: Callable[[Input], Sum] = atom,
) -> Sum:
    """Replaces each coefficient, in the order of `coefficients`, and each input."""

    def inside(base: Base) -> Sum:
        match base:
            case Input():
                return variable(base)
            case Call(name, operands):
                return call(name, *map(inside, operands))
            case Sum(terms):
                return add([new for term in terms for new in product(term).terms])
        return atom(base)

    def product(term: Term) -> Sum:
        first = coefficient(term.coefficient)
        return multiply([(first, 1), *((inside(base), power) for base, power in term.factors)])

    return inside(formula)


def rounded(formula: Sum, digits: int) -> Sum:
    """The same, with this many significant digits in each fitted coefficient."""

    def inside(base: Base) -> Base:
        match base:
            case Call(name, operands):
                return Call(name, tuple(rounded(it, digits) for it in operands))
            case Sum():
                return rounded(base, digits)
        return base

    def product(coefficient: Number, factors: Factors) -> Term:
        if isinstance(coefficient, float):
            coefficient = float(f"{coefficient:.{digits}g}")
        return Term(coefficient, tuple((inside(base), power) for base, power in factors))

    return Sum(tuple(product(*term) for term in formula.terms))


def coefficients(formula: Sum) -> Iterator[Number]:
    for coefficient, factors in formula.terms:
        yield coefficient
        for base, _ in factors:
            for inner in _inner_sums(base):
                yield from coefficients(inner)


def operations(formula: Sum) -> set[str]:
    """The primitives that it uses. A square counts as a product."""
    used = {"+"} if len(formula.terms) > 1 else set()
    for _, factors in formula.terms:
        for base, power in factors:
            used.update(*map(operations, _inner_sums(base)))
            used |= {base.name} if isinstance(base, Call) else set()
            used |= {"inv"} if power < 0 else set()
            used |= {"*"} if abs(power) > 1 or len(factors) > 1 else set()
    return used


def count_fitted(formula: Sum) -> int:
    return sum(isinstance(it, float) for it in coefficients(formula))


def _inner_sums(base: Base) -> tuple[Sum, ...]:
    return (base,) if isinstance(base, Sum) else base.operands if isinstance(base, Call) else ()


def _has_variable(term: Term) -> bool:
    return any(isinstance(base, Input) for base, _ in term.factors)


def size(formula: Sum, has_squares: bool) -> int:
    """The nodes of the text. A coefficient is free in a product that has a variable as a factor."""
    total = len(formula.terms) - 1
    needs_sign = all(term.coefficient < 0 for term in formula.terms)
    for term in formula.terms:
        is_written = needs_sign or isinstance(term.coefficient, float) or abs(term.coefficient) != 1
        needs_sign = has_numerator = False
        for base, power in term.factors:
            if isinstance(base, Pi):
                is_written = True
                continue
            own = sum(size(it, has_squares) for it in _inner_sums(base))
            own += not isinstance(base, Sum)
            total += own + 1 + (abs(power) > 1) if has_squares else (own + 1) * abs(power)
            has_numerator |= power > 0
        total += -1 if has_numerator and (_has_variable(term) or not is_written) else 1
    return total if formula.terms else 1


def factor_out(formula: Sum, has_squares: bool) -> Sum:
    """Writes `a * x * (b + c * y)` as `d * x * (1 + e * y)`, which has a constant fewer."""

    def product(term: Term) -> Sum:
        plain: list[tuple[Sum, int]] = []
        pulled: list[tuple[Sum, int]] = []
        for base, power in term.factors:
            inner = [factor_out(it, has_squares) for it in _inner_sums(base)]
            name = base.name if isinstance(base, Call) else None
            plain.append((call(name, *inner) if name else inner[0] if inner else atom(base), power))
            if name in (None, "sqrt") and inner and len(inner[0].terms) > 1:
                pivot, rest = _pivot(inner[0], keeps_sign=name == "sqrt")
                if not name:
                    pulled += [(number(pivot), power), (rest, power)]
                    continue
                if isinstance(pivot, float):
                    pulled += [(number(math.sqrt(pivot)), power), (call(name, rest), power)]
                    continue
            pulled.append(plain[-1])
        if len(pulled) == len(plain) or _has_variable(term):
            return multiply(pulled, term.coefficient)
        forms = [multiply(powers, term.coefficient) for powers in (pulled, plain)]
        return min(forms, key=lambda it: size(it, has_squares))

    def is_simple(term: Term) -> bool:
        return not any(_inner_sums(base) for base, _ in term.factors)

    terms = (new for it in formula.terms for new in ([it] if is_simple(it) else product(it).terms))
    return _without_leading_minus(add(terms))


def _without_leading_minus(formula: Sum) -> Sum:
    """Writes `-x * (y - 1)` as `x * (1 - y)`."""
    if len(formula.terms) == 1 and formula.terms[0].coefficient < 0:
        coefficient, factors = formula.terms[0]
        for index, (base, power) in enumerate(factors):
            if isinstance(base, Sum) and power % 2 and any(it.coefficient < 0 for it in base.terms):
                flipped = (*factors[:index], (scale(base, -ONE), power), *factors[index + 1 :])
                return Sum((Term(-coefficient, flipped),))
    return formula


def _pivot(formula: Sum, keeps_sign: bool) -> tuple[Number, Sum]:
    """One term's coefficient, and the sum divided by that."""

    def rank(term: Term) -> tuple[bool, bool, bool]:
        # The best is one that is exact already, then one that takes nodes, and then an offset.
        is_free = _has_variable(term) or all(power < 0 for _, power in term.factors)
        return isinstance(term.coefficient, float), is_free, bool(term.factors) != is_shift

    # Not `1 + c*x`, which loses the digits of a variable that is far from 0.
    match formula.terms:
        case (Term(_, ((Input(), 1),)), Term(_, ())):
            is_shift = True
        case _:
            is_shift = False
    chosen = min(formula.terms, key=rank)
    sign = -ONE if keeps_sign and chosen.coefficient < 0 else ONE
    pivot = sign * chosen.coefficient
    rest = (
        Term(sign if it is chosen else it.coefficient / pivot, it.factors) for it in formula.terms
    )
    return pivot, Sum(tuple(rest))
