"""The tables of a fit: predictions, contrasts, slopes and intraclass correlations."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy
from sympy import Expr

from marginalize.data.columns import Columns, size_of
from marginalize.errors import ModelError, require_known, unknown
from marginalize.fitted.design.doubles import evaluate
from marginalize.fitted.design.encoding import as_typed
from marginalize.fitted.inference.intervals import Scale
from marginalize.fitted.inference.methods import assess
from marginalize.fitted.quantities.curves import SPREAD, Curve, curve
from marginalize.fitted.quantities.estimands import Estimand
from marginalize.fitted.quantities.smoothness import require_slope
from marginalize.fitted.tables.options import Options, choice, read_options
from marginalize.fitted.tables.settings import Setting, read_setting
from marginalize.model import GLMM
from marginalize.model.effects import read_effects
from marginalize.model.range_checks import RangeWarning, leaves_range
from marginalize.symbolic.building import names_in
from marginalize.symbolic.expressions import name_of
from marginalize.symbolic.numbers import Floats

if TYPE_CHECKING:
    from marginalize.fitted.fit import Fit

CONTRASTS = ("difference", "ratio", "odds_ratio")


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
        require_slope(form, name, setting)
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


def _out_of_range(settings: Sequence[Setting]) -> dict[str, Floats]:
    """A column with the share of clusters whose mean the family does not allow, if there can be any."""
    fit, held = settings[0].fit, settings[0].held
    if names_in(fit.model.predictor).intersection(fit.model.effects) <= set(held):
        return {}
    own = _curve(settings[0], "out of range")
    if own.terms[0][1].result == 0:
        return {}
    # A quantity that does not depend on a covariate, as an ICC may not, is asked for without it.
    if not all(setting.gives(own.covariates) for setting in settings):
        warnings.warn(f"{leaves_range(fit.model.given)} for some clusters.", RangeWarning, stacklevel=4)
        return {}
    sides = [Estimand(((1, setting.average(own)),)).values(fit.estimates, SPREAD) for setting in settings]
    if (chance := np.max(sides, axis=0)).any():
        warnings.warn(
            f"{leaves_range(fit.model.given)} with probability up to {chance.max():.4g} "
            "(the column out_of_range); the table counts those clusters as they stand.",
            RangeWarning,
            stacklevel=4,
        )
    return {"out_of_range": chance}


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
    from marginalize.fitted.tables.frame import pandas, table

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
    flags = {"extrapolation": extrapolation, **_out_of_range(settings)}
    results = {**numbers, **flags, **labels, "uncertainty": uncertainty}
    return table(shown, results, index)
