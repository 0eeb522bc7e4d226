"""A derivation's value at one point, to any number of digits."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fractions import Fraction
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import sympy

from marginalize import precise, rules
from marginalize.errors import AccuracyError, DivergentError, ModelError, UndefinedError, unknown
from marginalize.precise import Formula, Reference, Statement
from marginalize.symbolic.building import names_in
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.numbers import point_number
from marginalize.symbolic.points import Point, by_name, describe, require_names

if TYPE_CHECKING:
    from marginalize.derivation.core import Derivation
    from marginalize.derivation.sampling import Estimate

MAX_DIGITS = 4000
Exact = Mapping[str, Fraction]


def reference(
    derivation: Derivation,
    at: Point | None = None,
    digits: int = 30,
    certify: bool = False,
    *,
    method: Literal["auto", "quadrature"] = "auto",
) -> Reference:
    """The value at a point, right to `digits` significant digits, or an error.

    `certify` asks for a proven enclosure. `method="quadrature"` uses no closed form, so it checks one.
    """
    digits = read_digits(digits)
    if method not in ("auto", "quadrature"):
        raise unknown("method", method, ["auto", "quadrature"])
    derivation, point = read_point(derivation, at)
    if method == "quadrature":
        return _integrate(derivation, point, digits, certify)
    return _best(derivation, point, digits, certify)


def estimate(
    derivation: Derivation, at: Point | None = None, *, samples: int = 2**16, seed: int = 0
) -> Estimate:
    """A seeded quasi-Monte Carlo estimate with its standard error, for any number of dimensions."""
    derivation, point = read_point(derivation, at)
    require_names(point, derivation.inputs)
    if _failed(derivation, "conditions", point):
        derivation, point = _specialise(derivation, point), {}
        _require_conditions(derivation, point)
    for need in derivation.needs:
        sample(need, point, samples, seed)  # raises where it does not exist
    return sample(derivation.result, point, samples, seed)


def sample(expr: sympy.Expr, point: Exact, samples: int = 2**16, seed: int = 0) -> Estimate:
    from marginalize.derivation import sampling

    return sampling.estimate(expr, point, samples=samples, seed=seed)


def read_digits(digits: Any) -> int:
    if not isinstance(digits, Integral) or not 1 <= int(digits) <= MAX_DIGITS:
        raise ModelError(f"digits must be a whole number from 1 to {MAX_DIGITS:,}, not {digits!r}")
    return int(digits)


def read_point(derivation: Derivation, at: Point | None) -> tuple[Derivation, dict[str, Fraction]]:
    """The point as checked fractions. Values such as pi or "sqrt(2)" go into the derivation instead."""
    point, irrational = {}, {}
    for name, value in by_name(at, derivation.names).items():
        try:
            exact = _exact(value)
        except ModelError as error:
            raise ModelError(f"the value of {name}: {error}") from None
        if isinstance(exact, Fraction):
            point[name] = exact
        else:
            irrational[name] = exact
    if irrational:
        derivation = derivation.substituted(irrational)
    check_requirements(derivation, point)
    return derivation, point


def _exact(value: Any) -> Fraction | sympy.Expr:
    if not isinstance(value, str | sympy.Expr) or isinstance(value, sympy.Float):
        return point_number(value)
    try:
        return point_number(value)
    except ModelError:
        constant = to_expr(value)
    if not constant.is_number:
        raise ModelError(f"{str(value)[:40]!r} is not a number")
    return point_number(constant) if constant.is_Rational else constant


def check_requirements(derivation: Derivation, point: Exact) -> None:
    if broken := _failed(derivation, "requirements", point):
        raise ModelError(broken.reason + describe(point, names_in(broken.holds)))


def _failed(derivation: Derivation, kind: str, point: Exact) -> Condition | None:
    """The first condition or requirement that fails, among those whose names the point gives."""

    def compile_all(conditions: Iterable[Condition]) -> list[tuple[Condition, frozenset[str], Statement]]:
        return [
            (condition, names_in(condition.holds), Statement(condition.holds)) for condition in conditions
        ]

    for condition, names, statement in derivation.memo(kind, lambda: compile_all(getattr(derivation, kind))):
        try:
            if point.keys() >= names and not statement.holds(point):
                return condition
        except UndefinedError:
            return condition
        except DivergentError:
            # A range that the quantity must keep says nothing where the quantity itself diverges.
            if condition.existence:
                return condition
    return None


def _require_conditions(derivation: Derivation, point: Exact) -> None:
    if failed := _failed(derivation, "conditions", point):
        if failed.existence:
            raise DivergentError(f"the {derivation.subject.quantity} does not exist: {failed.reason}")
        raise UndefinedError(failed.reason)


def _value(derivation: Derivation, point: Exact, digits: int, certify: bool) -> Reference:
    """The value of the result as it stands."""
    require_names(point, derivation.inputs)
    _require_conditions(derivation, point)
    _require_needs(derivation, point)
    engine = precise.prover if certify else Formula
    try:
        return derivation.memo(engine, lambda: engine(derivation.result)).reference(point, digits)
    except DivergentError as error:
        if not derivation.premises:
            raise
        raise AccuracyError(
            "the derivative cannot be taken under the expectation, as that of the integrand has none"
        ) from error


def _require_needs(derivation: Derivation, point: Exact) -> None:
    """Integrate roughly what must exist, which raises where it does not."""
    if derivation.needs:
        # The constant keeps an exact zero, which has no digits to find, from being refused.
        for formula in derivation.memo("needs", lambda: [Formula(sympy.pi + n) for n in derivation.needs]):
            formula.reference(point, 1)


def _specialise(derivation: Derivation, point: Exact) -> Derivation:
    return derivation.substituted({name: sympy.Rational(value) for name, value in point.items()})


def _best(derivation: Derivation, point: Exact, digits: int, certify: bool) -> Reference:
    """The value from the formula; where that fails, from the formula that holds at this very point.

    A general formula can be 0/0 at a point, or cancel to an exact zero there, or have a condition that
    fails only for a term that vanishes there. Deriving again with the numbers in place settles each.
    """
    require_names(point, derivation.inputs)
    zeros = frozenset(name for name, value in point.items() if value == 0) if certify else None
    if zeros and not derivation.is_closed_form and derivation.at_zero(zeros).is_closed_form:
        # Symmetry often makes such a value exactly zero, which a proof would spend all its effort on.
        derivation = derivation.at_zero(zeros)
    try:
        return _value(derivation, point, digits, certify)
    except (UndefinedError, AccuracyError, DivergentError) as error:
        trouble = error
    try:
        special = _specialise(derivation, point)
        was_integrated = not (isinstance(trouble, UndefinedError) or _failed(derivation, "conditions", point))
        try:
            if was_integrated and 0 < _work(derivation) <= _work(special):
                raise trouble
            return _value(special, {}, digits, certify)
        except (UndefinedError, AccuracyError) as error:
            # What the rules closed can cancel beyond any precision where the whole integral is harmless.
            if isinstance(error, AccuracyError) and not (special.is_closed_form or _was_lowered(special)):
                raise
            return _integrate(special, {}, digits, certify)
    except (ModelError, AccuracyError, DivergentError) as error:
        kind = ModelError if isinstance(error, ModelError) else type(error)
        raise kind(f"{error}{describe(point, derivation.names)}") from None


def _work(derivation: Derivation) -> int:
    return sum(len(node.effects) for node in derivation.result.atoms(Expectation))


def _was_lowered(derivation: Derivation) -> bool:
    return rules.dimension(derivation.result) < rules.dimension(derivation.unsolved.result) <= 2


def _integrate(derivation: Derivation, point: Exact, digits: int, certify: bool) -> Reference:
    try:
        return _value(derivation.unsolved, point, digits, certify)
    except UndefinedError as error:
        raise ModelError(f"the {derivation.subject.quantity} is undefined: {error}") from None
