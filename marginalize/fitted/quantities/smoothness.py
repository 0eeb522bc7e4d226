"""Refusing the derivatives that a step or a kink leaves without meaning."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from marginalize.errors import ModelError, UndefinedError
from marginalize.fitted.design.doubles import Form, derivative, evaluate, sign
from marginalize.fitted.quantities.estimands import Estimand
from marginalize.fitted.record.record import FitRecord
from marginalize.symbolic.building import locked, names_in, substitute, symbol
from marginalize.symbolic.kinks import JUMPS, KINKS, boundaries, gap
from marginalize.symbolic.numbers import Floats


class NoGradient(ModelError):
    """The delta method does not apply, though draws would."""


def require_slope(
    fit: FitRecord, form: Form, name: str, grid: Callable[[Collection[str]], dict[str, Floats]]
) -> None:
    """Refuse a slope on a row that sits on a step or a kink. At a spline's knot the two sides agree."""
    for term in sympy.Add.make_args(form.expr):
        if not any(part.has(symbol(name)) for part in term.atoms(*KINKS)):
            continue
        at: dict[str, Any] = {**fit.estimates, **grid(names_in(term) - form.parameters)}
        low, high = fit.ranges.get(name, (0, 1))
        step = 4 * np.spacing(np.abs(at[name]) + (high - low))
        rate = derivative(term, name)
        sides = [{**at, name: at[name] + shift} for shift in (-step, 0, step)]
        values, rates = (
            np.broadcast_arrays(at[name], *(evaluate(e, side) for side in sides))[1:] for e in (term, rate)
        )
        # Rounding is judged against the size of the term across the observed range, and beside the row.
        samples = [*np.linspace(low, high, 33), *(at[name] + side * (high - low) / 32 for side in (-1, 1))]
        size = np.fmax.reduce([np.abs(evaluate(term, {**at, name: x + 0 * step})) for x in samples])
        size = size + np.abs(values[1])
        jump = np.ptp(values, axis=0) > 1e-7 * size + 4 * step * np.abs(rates[1])
        kink = np.ptp(rates, axis=0) > 1e-7 * (size / (high - low or 1) + np.abs(rates[1]))
        if (broken := jump | kink).any():
            where = np.broadcast_to(at[name], broken.shape)[broken][0]
            raise ModelError(
                f"the predictor has a step or a kink at {name} = {where:g}, so it has no slope there"
            )


def require_gradient(fit: FitRecord, estimand: Estimand, uncertain: list[str]) -> None:
    """Refuse the delta method where an `uncertain` parameter moves a step, or a kink that a row sits on.

    Beside a step the derivative is zero, which would treat the step's position as known.
    """
    # A part that is not linear in the effects stays inside the integral, and so is in no form.
    for part in (fit.model.predictor, fit.model.zero):
        if part is not None and part.has(*JUMPS):
            for name in uncertain:
                _require_no_step(part, name, fit.model.effects)
    for average in estimand.averages:
        rows = {name: column[:, None] for name, column in average.rows.items()}
        at = {**fit.estimates, **rows, **average.members}
        for form in average.curve.forms:
            if form.expr.has(*KINKS):
                for name in sorted(form.parameters.intersection(uncertain)):
                    _require_no_step(form.expr, name, ())
                    _require_off_kinks(form.expr, name, at)


def _require_no_step(expr: Expr, name: str, effects: tuple[str, ...]) -> None:
    if has_step(expr, name, effects):
        raise NoGradient(f"the quantity has a jump or kink that moves with {name}")


@locked
def has_step(expr: Expr, name: str, effects: tuple[str, ...]) -> bool:
    """Whether `name` moves a step. One whose position holds an effect is smoothed by the average."""
    return any(
        names_in(decider).isdisjoint(effects)
        and any(isinstance(kink, JUMPS) for kink in kinks)
        and not _vanishes_with(gap(expr, decider, kinks), decider)
        for decider, kinks in boundaries(expr, symbol(name)).items()
    )


def _vanishes_with(height: Expr, decider: Expr) -> bool:
    """Whether the two sides are seen to meet, by solving for a name in which the boundary is linear."""
    for name in sorted(names_in(decider)):
        if (speed := derivative(decider, name)) != 0 and name not in names_in(speed):
            try:
                root = sympy.expand(symbol(name) - decider / speed)
                return bool(sympy.expand(substitute(height, {name: root})) == 0)
            except UndefinedError:
                return False
    return False


@locked
def _require_off_kinks(expr: Expr, name: str, at: Mapping[str, Any]) -> None:
    rate = derivative(expr, name)
    for decider, kinks in boundaries(rate, symbol(name)).items():
        if ((sign(decider, at) == 0) & (evaluate(gap(rate, decider, kinks), at) != 0)).any():
            raise NoGradient(f"on some row the quantity has a kink at the estimate of {name}")
