"""Sizing a quadrature rule for a domain, and checking the generated function there against references."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from sympy import Rational, Symbol

from marginalize.codegen import domains, guards
from marginalize.codegen.integrals import Integral
from marginalize.codegen.printing import LANGUAGES, source
from marginalize.codegen.printing.program import Routine
from marginalize.codegen.routines import TERM_ERROR, Plan, Rule
from marginalize.errors import AccuracyError, ModelError
from marginalize.symbolic.numbers import Floats
from marginalize.symbolic.points import describe

MAX_NODES = 2048
_COUNTS = [round(8 * 2 ** (i / 3)) for i in range(3 * int(math.log2(MAX_NODES / 8)) + 1)]
_MARGIN = 8  # between the error seen at the sampled points and the tolerance, for the points between them
_NEGLIGIBLE = 1e-18
_UNDERFLOW = 1e-300  # smaller values are held to this absolute error: the terms of their sums are subnormal
_CELL = Rational(1, 4)
_GRID = np.arange(-154, 155) * float(_CELL)  # of z: the normal density underflows beyond
_REFERENCES, _SUSPECTS = 200, 24
_SCATTERED = 100
_ADVICE = "narrow the ranges, or allow a larger rtol or, if the value comes near zero, an atol"


def checked(plan: Plan) -> tuple[Routine, str]:
    """A routine that meets the plan's tolerance on its domain, and a sentence on how that is known."""
    points = domains.sample(plan.domain) if plan.domain else np.empty((0, 1))
    points = points[:, np.isfinite(_run(plan.validity(), points))]
    if not points.shape[1]:
        raise ModelError(f"the {plan.derivation.subject.quantity} exists nowhere in these ranges")
    rule, doubt, how = None, None, ""
    if plan.integrals:
        rule, doubt = _size(plan, points)
        kind = "tanh-sinh" if rule.split else "trapezoid"
        how = f"The {kind} rule has about {rule.count} nodes, and was sized on {points.shape[1]} points. "
    routine = plan.routine(rule)
    values = _run(routine, points)
    # NaN sorts last. The largest and smallest values are where a formula is most often stretched.
    ranks = [np.argsort(np.abs(values)), *([] if doubt is None else [np.argsort(doubt)])]
    suspects = [i for rank in ranks for i in (*rank[::-1][:_SUSPECTS], *rank[: _SUSPECTS // 2])]
    chosen = list(dict.fromkeys([*suspects, *range(min(_REFERENCES, len(values)))]))
    for index in chosen:
        _confirm(plan, points[:, index], values[index])
    return routine, f"{how}Checked against 20-digit reference values at {len(chosen)} points."


def tried(plan: Plan) -> tuple[Routine, str]:
    """The routine for a closed form with no ranges, if the numbers it gives at scattered points are right."""
    routine = plan.routine()
    points = domains.scattered(len(plan.inputs)) if plan.inputs else np.empty((0, 1))
    values = _run(routine, points)
    chosen = np.flatnonzero(np.isfinite(values) & (abs(values) > _UNDERFLOW))[:_SCATTERED]
    for index in chosen:
        _confirm(plan, points[:, index], values[index])
    return routine, f"No ranges were stated. Checked against reference values at {len(chosen)} points."


def _run(routine: Routine, points: Any) -> Floats:
    """Run the very code that would be generated. It holds no user's text: names have become identifiers."""
    namespace: dict[str, Any] = {}
    exec(source(routine, LANGUAGES["python"], "generated"), namespace)
    shape = np.broadcast_shapes((1,), *(np.shape(column) for column in points))
    return np.broadcast_to(namespace["generated"](*points), shape)


def _tolerance(plan: Plan, values: Any) -> Any:
    return np.maximum(plan.atol + plan.rtol * np.abs(values), _UNDERFLOW)


def _where(plan: Plan, point: Floats) -> str:
    return describe(dict(zip(plan.inputs, map(Fraction, point), strict=True)), plan.inputs)


def _confirm(plan: Plan, point: Floats, value: float) -> None:
    truth = float(plan.derivation.reference(dict(zip(plan.inputs, point, strict=True)), 20))
    if not abs(float(value) - truth) <= _tolerance(plan, truth) < math.inf:
        raise AccuracyError(
            f"in double precision the code gives {value}, but the value is {truth}{_where(plan, point)}: "
            + (_ADVICE if plan.domain else "state the range of each input, with over or --over")
        )


def _size(plan: Plan, points: Floats) -> tuple[Rule, Floats]:
    """The rule with the fewest nodes that agrees with a finer and wider one, and its relative errors."""
    wide, tight, signed = _windows(plan, points)
    cancels = bool(signed) or guards.magnitude(plan.formula, {}) is not None
    doubt = np.zeros(points.shape[1])
    hard = None
    for rule in _candidates(plan, Rule(wide if cancels else tight, signed=signed)):
        # A ratio that is no simple fraction keeps the two rules from sharing an error.
        finer = replace(rule, windows=wide, count=round(1.7 * rule.count) + 9)
        # The points that failed the last rule dismiss most of the next ones at little cost.
        if hard is not None and _disagreement(plan, rule, finer, points[:, hard]).max() > 1:
            continue
        doubt = _disagreement(plan, rule, finer, points)
        hard = np.argsort(doubt)[-32:]
        if doubt.max() > 1:
            continue
        if not cancels:
            return rule, doubt
        # The guard against cancellation multiplies the sums' error, which must leave room for the values.
        error = _sum_error(plan, rule, finer, points)
        rule = replace(rule, error=max(TERM_ERROR, 2 * error))
        if error <= 4 * TERM_ERROR or np.isfinite(_run(plan.routine(rule), points)).all():
            return rule, doubt
    where = _where(plan, points[:, doubt.argmax()])
    raise AccuracyError(f"no rule of up to {MAX_NODES:,} nodes reaches the tolerance{where}: {_ADVICE}")


def _candidates(plan: Plan, base: Rule) -> Iterator[Rule]:
    for count in _COUNTS:
        if not any(integral.kinks for integral in plan.integrals):
            yield replace(base, count=count)
        if any(integral.kinks + integral.turns for integral in plan.integrals):
            yield replace(base, count=count, split=True)


def _disagreement(plan: Plan, rule: Rule, finer: Rule, points: Floats) -> Floats:
    """The difference between two rules' results, as a share of what is allowed."""
    rough, fine = (_run(Routine(plan.inputs, plan.formula, plan.sums(r)), points) for r in (rule, finer))
    with np.errstate(all="ignore"):
        # Rounding errors do not shrink with the step, so they get no margin.
        allowed = np.maximum(_tolerance(plan, fine) / _MARGIN, 4 * TERM_ERROR * np.abs(fine))
        share = np.nan_to_num(np.abs(rough - fine) / allowed, nan=np.inf)
    for name in plan.zero_cases:
        share[points[plan.inputs.index(name)] == 0] = 0
    return share


def _sum_error(plan: Plan, rule: Rule, finer: Rule, points: Floats) -> float:
    """The largest error of any sum, relative to the sum of its terms' sizes."""
    worst = 0.0
    for integral in plan.integrals:
        rough, fine = (
            _run(Routine(plan.inputs, integral.value, plan.sums(r)), points) for r in (rule, finer)
        )
        definitions = plan.sums(rule)
        size = integral.total(
            rule.windows[integral.value], rule.count, rule.split, definitions, absolute=True
        )
        scale = np.maximum(_run(Routine(plan.inputs, size, definitions), points), _UNDERFLOW / TERM_ERROR)
        worst = max(worst, np.nanmax(np.abs(rough - fine) / scale))
    return worst


Windows = dict[Symbol, tuple[Rational, Rational]]


def _windows(plan: Plan, points: Floats) -> tuple[Windows, Windows, frozenset[Symbol]]:
    """Where each integral's terms matter to a double, and to the tolerance; and which have both signs."""
    wide: Windows = {}
    tight: Windows = {}
    signed = set()
    for integral in plan.integrals:
        terms = _terms(plan, integral, Rule(wide, 256), points)
        if ((terms > 0).any(axis=0) & (terms < 0).any(axis=0)).any():
            signed.add(integral.value)
        sizes = np.abs(terms)
        for windows, level in ((wide, _NEGLIGIBLE), (tight, plan.rtol / _MARGIN**2)):
            matters = (sizes > np.maximum(level * sizes.max(axis=0), _UNDERFLOW * level)).any(axis=1)
            first, last = _GRID[matters][[0, -1]] if matters.any() else (0, 0)
            windows[integral.value] = Rational(first) - _CELL, Rational(last) + _CELL
    return wide, tight, frozenset(signed)


def _terms(plan: Plan, integral: Integral, inner: Rule, points: Floats) -> Floats:
    """The term at each z of the grid (rows) and each point. One that overflows far out counts as zero."""
    z = Symbol("z" + "_" * max(map(len, plan.inputs)))
    definitions = {**plan.sums(inner), integral.z: z, integral.effect[0]: integral.effect[1]}
    routine = Routine((*plan.inputs, z.name), integral.term, definitions)
    return np.nan_to_num(_run(routine, [*points, _GRID[:, None]]), posinf=0, neginf=0)
