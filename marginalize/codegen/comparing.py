"""Comparing a generated function with reference values, before its source is handed out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from mpmath.libmp import mpf_log, to_float
from sympy import Expr, S

from marginalize.codegen import domains, sizing
from marginalize.codegen.planning import Plan, Request
from marginalize.codegen.routine import Guarded, Routine
from marginalize.codegen.slopes import LEAST_NORMAL
from marginalize.codegen.translating import Scope, Translator
from marginalize.errors import AccuracyError, DivergentError, ModelError
from marginalize.symbolic.numbers import Floats

_DIGITS, _DIGITS_NEAR_ONE = 20, 340
_REFERENCES, _SCATTERED = 200, 100
_FEWEST_POINTS, _FEWEST_REFERENCES = 150, 6  # where loops over rows or for a root make each one slow
_MOST_LOST = 0.01  # the share of the points at which the function may give NaN for a value that exists
_NO_RANGES = "state the range of each input, with over or --over"


@dataclass(frozen=True)
class Compared:
    routine: Routine
    evidence: str  # sentences for the header
    lost: int = 0  # how many of the points gave NaN


def true_value(request: Request, point: Mapping[str, Any]) -> float:
    """The nearest double to the value or its logarithm. A `ModelError` says that there is none."""
    found = request.reference(point, _DIGITS)
    if not request.log:
        return to_float(found.value._mpf_, rnd="n")
    if found.value <= 0:
        raise ModelError("the value is not positive, so it has no logarithm")
    digits = _DIGITS
    # Near 1 the logarithm takes more digits of the value.
    while abs(logarithm := to_float(mpf_log(found.value._mpf_, 64), rnd="n")) < 10.0 ** (16 - digits):
        if digits == _DIGITS_NEAR_ONE or not found.error:
            break
        found = request.reference(point, digits := min(2 * digits, _DIGITS_NEAR_ONE))
    return logarithm


def on_domain(plan: Plan) -> Compared:
    """A routine that meets the plan's tolerance on its domain."""
    points, is_placed = _sample(plan)
    rule, how = None, ""
    if plan.translator.integrals:
        rule = sizing.size(plan, points)
        has_pieces = any(own.kinks + own.turns * rule.split for own in plan.translator.integrals)
        kind = "tanh-sinh" if has_pieces else "trapezoid"
        how = f"The {kind} rule has about {rule.count} nodes, and was sized on {points.shape[1]} points. "
    values = plan.values(rule, points)
    if rule and not plan.request.log:
        # One bound for all the nodes is coarser, so it is kept only if it costs no value.
        quick = plan.values(replace(rule, is_quick=True), points)
        if not (np.isnan(quick) & ~np.isnan(values)).any():
            rule, values = replace(rule, is_quick=True), quick
    count = max(_REFERENCES * 4 // (3 + plan.translator.passes), _FEWEST_REFERENCES)
    lost = _lost(plan, points, np.isnan(values) & ~is_placed & _holds(plan, plan.conditions, points))
    # The largest and smallest values are where a formula is most often stretched.
    ranked = np.argsort(np.abs(values))[: np.isfinite(values).sum()]
    ends = np.array(list((plan.request.domain or {}).values())).reshape(-1, 2)
    is_corner = ((points == ends[:, :1]) | (points == ends[:, 1:])).all(axis=0)
    groups = ranked[::-1], ranked, np.flatnonzero(is_corner), np.flatnonzero(is_placed)
    chosen = [*(i for group in groups for i in group[: count // 10 + 1]), *range(min(count, len(values)))]
    if not (count := _confirm(plan, points, values, chosen)):
        raise ModelError(f"the {plan.quantity.subject.quantity} has no value anywhere in these ranges")
    how += f"Checked against {_DIGITS}-digit reference values at {count} points."
    how += f" It gave NaN for a value that exists at {lost} of {len(values)} points." * bool(lost)
    return Compared(plan.routine(rule), how, lost)


def without_domain(plan: Plan) -> Compared:
    """The routine for a formula with no ranges, if its numbers at scattered points are right."""
    passes = plan.translator.passes
    points = domains.scattered(len(plan.inputs))[:, : max(domains.POINTS // passes, _FEWEST_POINTS)]
    values = plan.values(None, points)
    chosen = np.flatnonzero(np.isfinite(values))[: max(_SCATTERED * 4 // (3 + passes), _FEWEST_REFERENCES)]
    count = _confirm(plan, points, values, list(chosen))
    return Compared(
        plan.routine(), f"No ranges were stated. Checked against reference values at {count} points."
    )


def _sample(plan: Plan) -> tuple[Floats, Any]:
    """The points of the domain that make a model, and which of them lie on a kink or a moving boundary."""

    def run(place: Expr, points: Floats) -> Floats:
        translator = Translator()
        return plan.run(
            translator.value(place, Scope(frozenset(plan.inputs))), translator.definitions, points
        )

    domain, quantity = plan.request.domain or {}, plan.quantity
    count = max(domains.POINTS * 10 // (9 + plan.translator.passes), _FEWEST_POINTS)
    points, is_placed = domains.sample(domain, domains.boundaries([quantity.result], domain), run, count)
    existence = [
        test for test, own in zip(plan.conditions, quantity.conditions, strict=False) if own.existence
    ]
    if not (exists := _holds(plan, [*plan.admitted, *existence], points)).any():
        raise ModelError(f"the {quantity.subject.quantity} exists nowhere in these ranges")
    return points[:, exists], is_placed[exists]


def _holds(plan: Plan, tests: list[Any], points: Floats) -> Any:
    definitions = plan.definitions(sizing.PILOT, 0)
    return np.isfinite(plan.run(Guarded(S.One, S.true, *tests), definitions, points))


def _truth(plan: Plan, point: Floats) -> float:
    """The reference value, or NaN where there is none."""
    try:
        return true_value(plan.request, dict(zip(plan.inputs, point, strict=True)))
    except (ModelError, DivergentError):
        return math.nan


def _lost(plan: Plan, points: Floats, is_nan: Any) -> int:
    """About how many of the NaNs stand for a value that exists. More than a few are refused."""
    tried = np.flatnonzero(is_nan)[: _FEWEST_REFERENCES * 2]
    real = []
    for index in tried:
        try:
            truth = _truth(plan, points[:, index])
        except AccuracyError:
            truth = 0.0  # a zero that no number of digits tells from its neighbours
        real += [] if math.isnan(truth) else [(index, truth)]
    lost = math.ceil(is_nan.sum() * len(real) / max(len(tried), 1))
    if lost > _MOST_LOST * len(is_nan):
        index, truth = real[0]
        raise AccuracyError(
            f"double precision may miss the tolerance for the value, which is about {truth:.6g}"
            f"{plan.describe(points[:, index])}: {sizing.ADVICE}"
        )
    return lost


def _confirm(plan: Plan, points: Floats, values: Floats, chosen: list[Any]) -> int:
    """Refuse a wrong number at any of the chosen points, and count those that could be compared."""
    request, count, trouble = plan.request, 0, None
    for index in dict.fromkeys(index for index in chosen if np.isfinite(values[index])):
        point, value = points[:, index], float(values[index])
        try:
            truth = _truth(plan, point)
        except AccuracyError as error:
            trouble = error
            continue
        underflows = max(abs(value), abs(truth)) < LEAST_NORMAL and not math.isnan(truth)
        if not (underflows or abs(value - truth) <= request.atol + request.rtol * abs(truth) < math.inf):
            found = "there is no value" if math.isnan(truth) else f"the value is {truth}"
            raise AccuracyError(
                f"in double precision the code gives {value}, but {found}{plan.describe(point)}: "
                + (sizing.ADVICE if request.domain else _NO_RANGES)
            )
        count += 1
    if trouble and not count:
        raise trouble
    return count
