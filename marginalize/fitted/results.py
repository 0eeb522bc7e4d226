"""The tables of a fit: predictions, contrasts, slopes and intraclass correlations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy
from sympy import Expr

from marginalize.errors import ModelError, unknown
from marginalize.fitted.curves import Curve, curve
from marginalize.fitted.doubles import Form, derivative, evaluate
from marginalize.fitted.estimands import Estimand
from marginalize.fitted.intervals import Scale
from marginalize.fitted.options import Options, choice, read_options
from marginalize.fitted.rows import Columns, Floats, as_typed, size_of
from marginalize.fitted.settings import Setting, read_setting, require_known
from marginalize.fitted.uncertainty import assess
from marginalize.model import GLMM
from marginalize.model.effects import read_effects
from marginalize.symbolic.building import names_in, symbol
from marginalize.symbolic.expressions import name_of

if TYPE_CHECKING:
    from marginalize.fitted.fit import Fit

CONTRASTS = ("difference", "ratio", "odds_ratio")
_STEPS = (sympy.Piecewise, sympy.Abs, sympy.Max, sympy.Min, sympy.sign, sympy.Heaviside)


def predict(fit: Fit, rows: Any = None, **options: Any) -> Any:
    """The mean on each of `rows` (a DataFrame, a mapping or a path), as a DataFrame.

    Every table takes these options:

    target   "population" (averaged over the effects), "zero" (at b = 0) or "conditional"
    effects  the effects' values, for the conditional target; those left out are averaged over
    over     rows of a population: each of `rows` is set on all its members, and the result is their mean
    weights  a column of `over`, or a number for each of its rows
    method   "delta", "simulation", "draws" or "plug-in"; by default the fit's draws, else the delta method
    band     "pointwise", or "simultaneous" for a sup-t band over all the rows
    level    0.95 by default
    draws    how many to simulate, 4,000 by default
    seed     for simulation and bands, 0 by default
    units    of the response, for the table's label
    """
    chosen = read_options(options)
    setting = read_setting(fit, rows, chosen)
    estimand = Estimand(((1, setting.average(_curve(setting, "mean"))),))
    scale, unit = _mean_scale(setting)
    return _table("mean", estimand, [setting], scale, chosen, rows, chosen.units or fit.units, unit)


def predict_contrast(
    fit: Fit, first: Any, second: Any, rows: Any = None, *, kind: str = "difference", **options: Any
) -> Any:
    """The mean with the covariates in `first` against that with those in `second`, on each of `rows`.

    `kind` is "difference", "ratio" or "odds_ratio". With a population, the means are averaged before they are
    compared. The options are those of `predict`.
    """
    chosen = read_options(options)
    kind = choice(
        "contrast", kind.replace(" ", "_").replace("-", "_") if isinstance(kind, str) else kind, CONTRASTS
    )
    setting = read_setting(fit, rows, chosen)
    changes = [_change(setting, values) for values in (first, second)]
    a, b = sides = [setting.changed(change) for change in changes]
    low, high = _mean_range(fit.model)
    terms, scale = [(1, a, "mean"), (-1, b, "mean")], Scale(0 if low >= 0 else -np.inf)
    if kind == "difference":
        scale = Scale(float(low - high), float(high - low)) if (high - low).is_Rational else Scale()
    elif kind == "odds_ratio":
        if fit.model.family.linked_range != (0, 1) or fit.model.family.ordered:
            raise ModelError(
                f"an odds ratio needs a probability, which a {fit.model.family.name} mean is not"
            )
        terms = [(1, a, "proportion"), (-1, b, "proportion"), (1, b, "complement"), (-1, a, "complement")]
    averages = tuple((sign, side.average(_curve(side, name))) for sign, side, name in terms)
    settings = (
        ", ".join(f"{name} = {as_typed(column[0])}" for name, column in change.items()) for change in changes
    )
    quantity = f"{kind.replace('_', ' ')} of means: {' against '.join(settings)}"
    units = (chosen.units or fit.units) if kind == "difference" else None
    return _table(
        quantity, Estimand(averages, kind != "difference"), sides, scale, chosen, rows, units, hidden=changes
    )


def predict_slope(fit: Fit, name: Any, rows: Any = None, **options: Any) -> Any:
    """The derivative of the mean in the covariate `name`, on each of `rows`. Options as for `predict`."""
    chosen, name = read_options(options), name_of(name)
    if name in fit.levels:
        raise ModelError(f"{name} is a factor, which has contrasts but no slope")
    if name not in fit.covariates:
        raise unknown("covariate", name, fit.covariates)
    setting = read_setting(fit, rows, chosen)
    mean = _curve(setting, "mean")
    estimand = Estimand(((1, setting.average(mean.slope(name))),))
    setting.require_estimable(slope_in=name)
    for form in mean.inputs.values():
        _require_smooth(form, name, setting)
    units = (own := chosen.units or fit.units) and f"{own} per unit of {name}"
    return _table(f"slope of the mean in {name}", estimand, [setting], Scale(), chosen, rows, units)


def predict_icc(
    fit: Fit, rows: Any = None, *, shared: Any = None, scale: str = "response", **options: Any
) -> Any:
    """The correlation of two responses with one row's covariates and the same `shared` effects (default all).

    `scale` is "response" or "latent". With a population, the result is the mean of its members' correlations.
    The options are those of `predict`, but for the target.
    """
    chosen = read_options(options)
    if chosen.target != "population":
        raise ModelError(
            "an intraclass correlation describes the population of clusters: it has no other target"
        )
    latent = choice("scale", scale, ("response", "latent")) == "latent"
    setting = read_setting(fit, rows, chosen)
    common = read_effects(shared, fit.model.random)
    if not common:
        raise ModelError("an intraclass correlation needs at least one effect")
    own = curve(fit.model, fit.parameters, "latent icc" if latent else "icc", (), common)
    quantity = f"intraclass correlation on the {scale} scale, due to {', '.join(common)}"
    return _table(
        quantity, Estimand(((1, setting.average(own)),)), [setting], Scale(0, 1), chosen, rows, None
    )


def _curve(setting: Setting, quantity: str) -> Curve:
    return curve(setting.fit.model, setting.fit.parameters, quantity, setting.held)


def _change(setting: Setting, values: Any) -> Columns:
    columns = setting.fit.read(values)
    if not columns or size_of(columns) != 1:
        raise ModelError("each side of a contrast gives some covariates one value each, like {'arm': 'drug'}")
    require_known(
        columns, [*setting.fit.covariates, *(name for name in setting.held if name in setting.shown)]
    )
    return columns


def _mean_range(model: GLMM) -> tuple[Expr, Expr]:
    low, high = model.family.mean_range
    if model.family.mean(model.given.linked) == model.given.linked.mu and high.is_number:
        low, high = sympy.Max(low, model.link.range[0]), sympy.Min(high, model.link.range[1])
    return (low, high) if model.zero is None else (sympy.Min(low, 0), high)


def _mean_scale(setting: Setting) -> tuple[Scale, Floats | None]:
    """A count of successes is bounded by each row's own number of trials."""
    low, high = _mean_range(setting.fit.model)
    if high.is_number:
        return Scale(float(low), float(high)), None
    estimates = setting.fit.estimates
    trials = evaluate(high, {**estimates, **setting.grid(names_in(high).difference(estimates))})
    mean = np.broadcast_to(trials, (setting.size, len(setting.weights))) @ setting.weights
    return Scale(0, 1), np.where(mean > 0, mean, 1)


def _require_smooth(form: Form, name: str, setting: Setting) -> None:
    """Refuse a slope on a row that sits on a step or a kink. At a spline's knot the two sides agree."""
    for term in sympy.Add.make_args(form.expr):
        if not any(part.has(symbol(name)) for part in term.atoms(*_STEPS)):
            continue
        at: dict[str, Any] = {**setting.fit.estimates, **setting.grid(names_in(term) - form.parameters)}
        low, high = setting.fit.ranges.get(name, (0, 1))
        step = 4 * np.spacing(np.abs(at[name]) + (high - low))
        rate = derivative(term, name)
        sides = [{**at, name: at[name] + shift} for shift in (-step, 0, step)]
        values, rates = (
            np.broadcast_arrays(at[name], *(evaluate(e, side) for side in sides))[1:] for e in (term, rate)
        )
        # Rounding is judged against the size of the term across the observed range.
        size = np.fmax.reduce(
            [np.abs(evaluate(term, {**at, name: x + 0 * step})) for x in np.linspace(low, high, 33)]
        )
        size = size + np.abs(values[1])
        jump = np.ptp(values, axis=0) > 1e-7 * size + 4 * step * np.abs(rates[1])
        kink = np.ptp(rates, axis=0) > 1e-7 * (size / (high - low or 1) + np.abs(rates[1]))
        if (broken := jump | kink).any():
            where = np.broadcast_to(at[name], broken.shape)[broken][0]
            raise ModelError(
                f"the predictor has a step or a kink at {name} = {where:g}, so it has no slope there"
            )


def _table(
    quantity: str,
    estimand: Estimand,
    settings: Sequence[Setting],
    scale: Scale,
    options: Options,
    rows: Any,
    units: str | None,
    unit: Floats | None = None,
    hidden: Sequence[Columns] = (),
) -> Any:
    from marginalize.fitted.table import pandas, table

    first = settings[0]
    for setting in settings:
        setting.require_estimable()
    unit = np.ones(first.size) if unit is None else unit
    numbers, uncertainty = assess(first.fit, estimand, scale, unit, options)
    used = {name for _, average in estimand.terms for name in average.curve.covariates}
    marks, known = zip(*(setting.extrapolation(used) for setting in settings), strict=True)
    outside = np.any(marks, axis=0)
    extrapolation = outside if all(known) else pandas.arrays.BooleanArray(outside, ~outside)
    labels = {"quantity": quantity, "target": first.target, "population": first.population}
    labels |= {"units": units} if units else {}
    # A column that both sides of a contrast overwrite would mislead.
    shown = {
        k: column for k, column in first.shown.items() if not (hidden and all(k in side for side in hidden))
    }
    index = rows.index if isinstance(rows, pandas.DataFrame) and len(rows) == first.size else None
    results = {**numbers, "extrapolation": extrapolation, **labels, "uncertainty": uncertainty}
    return table(shown, results, index)
