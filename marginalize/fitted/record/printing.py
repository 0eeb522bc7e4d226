"""A fit as text, with the effects' standard deviations and correlations."""

import numpy as np
from sympy import Expr, sqrt

from marginalize.fitted.design.doubles import derivative, evaluate
from marginalize.fitted.record.record import FitRecord
from marginalize.symbolic.building import locked, names_in, symbol
from marginalize.symbolic.laws import Normal
from marginalize.symbolic.record import Estimate

_MAX_CORRELATED = 8  # effects of one law, for every correlation to be listed


@locked
def summary(fit: FitRecord) -> str:
    model, rows = fit.model, estimate_rows(fit)
    lines = [f"Fit: {model.family.name}, {model.link.name} link{fit.source and '; ' + fit.source}"]
    lines += [f"  response: {fit.response}"] if fit.response else []
    lines += [f"  categories: {' < '.join(fit.categories)}"] if fit.categories else []
    width = max(len(row.name) for row in rows)
    for name, value, se in rows:
        number = f"{value:12.6g}" if np.isfinite(value) else f"{'undefined':>12}"
        lines.append(f"  {name:{width}} {number}" + (f"  (se {se:.3g})" if np.isfinite(se + value) else ""))
    for name in fit.covariates:
        seen = "{:g} to {:g}".format(*fit.ranges[name]) if name in fit.ranges else "range not given"
        lines.append(f"  covariate {name}: {', '.join(fit.levels.get(name, [seen]))}")
    for name, effects in fit.grouping.factors.items():
        outer = [other for other in fit.grouping.factors if other in fit.grouping.outer[name] - {name}]
        place = (
            "a level for each row" if name in fit.grouping.per_row else outer and f"within {', '.join(outer)}"
        )
        title = "effects" if name == ", ".join(effects) else f"effects of {name}"
        lines.append(f"  {title}: {', '.join(effects)}" + (f" ({place})" if place else ""))
    if fit.loglik is not None:
        lines.append(f"  log-likelihood: {fit.loglik:.5f}")
    notes = [*fit.notes, *filter(None, [fit.unusable_variance])]
    return "\n".join([*lines, *(f"  note: {note}" for note in notes)])


def estimate_rows(fit: FitRecord) -> list[Estimate]:
    return [
        Estimate(name, float(evaluate(expr, fit.estimates)), _standard_error(fit, expr))
        for name, expr in _shown(fit).items()
    ]


def _shown(fit: FitRecord) -> dict[str, Expr]:
    """The parameters, with standard deviations and correlations in place of a fitter's working ones."""
    shown = {name: symbol(name) for name in fit.parameters}
    for law in fit.model.random:
        working = {name for name in names_in(law) if name.startswith(("chol_", "theta_", "log_sd_"))}
        if isinstance(law, Normal) and working and names_in(law) <= fit.estimates.keys():
            for name in names_in(law.matrix):
                shown.pop(name, None)
            sds = [sqrt(row[i]) for i, row in enumerate(law.matrix)]
            shown |= {f"sd({effect})": sd for effect, sd in zip(law.effects, sds, strict=True)}
            for i, j in zip(*np.triu_indices(len(sds), 1), strict=True):
                if law.matrix[i][j] != 0 and (len(sds) <= _MAX_CORRELATED or j == i + 1):
                    shown[f"corr({law.effects[i]}, {law.effects[j]})"] = law.matrix[i][j] / (sds[i] * sds[j])
    return shown


def _standard_error(fit: FitRecord, expr: Expr) -> float:
    if fit.draws is not None:
        return float(evaluate(expr, fit.draws).std(ddof=1))
    if fit.cov is None:
        return np.nan
    used = [index for index, name in enumerate(fit.parameters) if name in names_in(expr)]
    gradient = np.array([evaluate(derivative(expr, fit.parameters[index]), fit.estimates) for index in used])
    with np.errstate(all="ignore"):
        return float(np.sqrt(gradient @ fit.cov[np.ix_(used, used)] @ gradient))
