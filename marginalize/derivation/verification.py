"""Checks each recorded step by evaluating both of its sides."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from typing import Any

import mpmath
import sympy
from sympy import DiracDelta, Expr, Heaviside

from marginalize import rules
from marginalize.derivation import estimates, references
from marginalize.derivation.solved import Solved
from marginalize.derivation.statements import Test
from marginalize.errors import AccuracyError, DivergentError, ModelError, UndefinedError
from marginalize.precise import Formula
from marginalize.precise.result import decimal
from marginalize.symbolic.building import SYMPY_LOCK, names_in, substitute
from marginalize.symbolic.laws import Mixture
from marginalize.symbolic.nodes.shown import as_expectations
from marginalize.symbolic.numbers import point_number
from marginalize.symbolic.points import Point, require_names
from marginalize.symbolic.record import ArgumentLine, Step

_STANDARD_ERRORS = 8  # a sampled side differs by more than this by chance less than once in a million

_Value = tuple[Any, Fraction, str]  # the value, how far off it may be, and the method
_Values = Callable[[Expr, Step], _Value]


@dataclass(frozen=True)
class StepCheck:
    """The values of a step's two sides. `agrees` is None where they could not be had, and `how` says why."""

    step: Step
    agrees: bool | None
    how: str
    before: Any = None
    after: Any = None
    line: ArgumentLine | None = None  # of the step's argument, where that stands in place of its left side

    def __str__(self) -> str:
        what = self.step.rule
        if self.line is not None:
            what += f", line {self.step.argument.index(self.line) + 1} of its argument"
        if self.agrees is None:
            return f"{what}: not checked ({self.how})"
        before, after = (decimal(mpmath.mpmathify(value), 15) for value in (self.before, self.after))
        return f"{what}: {before} {'=' if self.agrees else 'IS NOT'} {after} ({self.how})"


@dataclass(frozen=True)
class Verification:
    """True only if every step, and every line of its argument, was checked and found to hold."""

    checks: tuple[StepCheck, ...]

    @property
    def passed(self) -> bool:
        return all(check.agrees for check in self.checks)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return "\n".join([*map(str, self.checks), "verified" if self.passed else "NOT verified"])

    __repr__ = __str__


def verify(solved: Solved, at: Point | None, digits: int) -> Verification:
    solved, point = references.read_point(solved, at)
    steps = [step for step in solved.steps if step.before != step.after]
    require_names(point, names_in(*(step.before for step in steps)))
    digits, checks = references.read_digits(digits), []
    values = cache(lambda side, step: _side(side, step, point, digits))
    for step in steps:
        with SYMPY_LOCK:
            step = rules.argued(step, solved.names)
        checks.append(_check(step, point, digits, values))
        if checks[-1].agrees is not None:
            checks += filter(
                None, (_check_line(step, line, digits, point, values) for line in step.argument[:-1])
            )
    return Verification(tuple(checks))


def _check(step: Step, point: Mapping[str, Fraction], digits: int, values: _Values) -> StepCheck:
    try:
        if any(Test(condition).failure(point) is not None for condition in step.conditions):
            return StepCheck(step, None, "its condition fails at this point")
        if step.remainder is not None:
            return _check_series(step, point)
        return _compared(step, step.before, values(step.before, step), values(step.after, step), digits)
    except (AccuracyError, DivergentError, ModelError) as error:
        return StepCheck(step, None, str(error))


def _check_line(
    step: Step, line: ArgumentLine, digits: int, point: Mapping[str, Fraction], values: _Values
) -> StepCheck | None:
    """A line against the step's result. One with no value here, as if it divides by sd = 0, is left out."""
    with SYMPY_LOCK:
        side = as_expectations(line.value)
    try:
        require_names(point, names_in(side))
    except ModelError as error:
        return StepCheck(step, None, str(error), line=line)
    try:
        with SYMPY_LOCK:
            substitute(side, {name: sympy.Rational(value) for name, value in point.items()})
    except UndefinedError:
        return None
    try:
        with SYMPY_LOCK:
            side = rules.solve(side, (), closing=False).result
        is_hard = rules.dimension(side) > 1  # quadrature across steps in two dimensions takes many seconds
        try:
            found = _sampled(side, point) if is_hard else values(side, step)
        except AccuracyError:
            found = _sampled(side, point)
    except (AccuracyError, DivergentError, ModelError) as error:
        return StepCheck(step, None, str(error), line=line)
    return replace(_compared(step, side, found, values(step.after, step), digits), line=line)


def _compared(step: Step, left: Expr, first: _Value, second: _Value, digits: int) -> StepCheck:
    (before, error_before, how), (after, error_after, also) = first, second
    gap, scale = abs(point_number(before) - point_number(after)), abs(point_number(after))
    # A difference quotient misses by about its width, also where the true value is zero.
    is_quotient = any(side.has(DiracDelta, sympy.Derivative) for side in (left, step.after))
    floor = Fraction(int(is_quotient), 10 ** (digits + 5))
    agrees = gap <= error_before + error_after + scale / 10**digits + floor
    return StepCheck(step, agrees, max(how, also), before, after)


def _check_series(step: Step, point: Mapping[str, Fraction]) -> StepCheck:
    """What a series leaves out must shrink as fast as its remainder says, which a wrong term would spoil."""
    assert step.remainder is not None
    name, exponent = step.remainder.as_base_exp()
    gaps = []
    for places in (4, 8):
        near, digits = {**point, name.name: Fraction(1, 10**places)}, int(places * exponent) + 6
        (before, error, _), (after, also, _) = (
            _side(s, step, near, digits) for s in (step.before, step.after)
        )
        gap, scale = abs(point_number(before) - point_number(after)), 10 ** int(places * exponent)
        gaps.append(((gap - error - also) * scale, (gap + error + also) * scale))
    agrees = gaps[1][0] <= 10 * gaps[0][1]
    return StepCheck(
        step, agrees, f"at {name} = 1e-8, with a gap of the order of {step.remainder}", before, after
    )


def _side(side: Expr, step: Step, point: Mapping[str, Fraction], digits: int) -> _Value:
    with SYMPY_LOCK:
        side = _as_differences(side, sympy.Rational(1, 10 ** (digits + 10)))
        if step.rule not in rules.REDUCING_RULES:
            side = rules.solve(side, (), closing=False).result
    if step.rule not in rules.REDUCING_RULES or not (side.has(Mixture) or rules.dimension(side) > 2):
        try:
            found = Formula(side).reference(point, digits + 2)
            return found.value, point_number(found.error), "quadrature"
        except AccuracyError:
            # An exact zero has no significant digits to find, but its distance from 1 has.
            found = Formula(side + 1).reference(point, digits + 10)
            return mpmath.fsub(found.value, 1, exact=True), point_number(found.error), "quadrature"
    return _sampled(side, point)


def _sampled(side: Expr, point: Mapping[str, Fraction]) -> _Value:
    sampled = estimates.sample(side, point)
    slack = _STANDARD_ERRORS * sampled.standard_error + 1e-12 * abs(sampled.value)
    return sampled.value, Fraction(slack), "sampling"


def _as_differences(expr: Expr, width: Expr) -> Expr:
    """Derivatives, the Dirac delta among them, as difference quotients over a tiny width."""
    if isinstance(expr, sympy.Derivative):
        (by,) = expr.variables
        return (substitute(expr.expr, {by.name: by + width}) - expr.expr) / width
    boxes = {
        delta: Heaviside(width + delta.args[0]) * Heaviside(width - delta.args[0]) / (2 * width)
        for delta in expr.atoms(DiracDelta)
        if len(delta.args) == 1
    }
    return expr.xreplace(boxes)
