"""From an estimand and a fit to intervals, with words that say what kind they are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from marginalize.errors import AccuracyError, ModelError
from marginalize.fitted.design.doubles import matrices
from marginalize.fitted.inference import intervals
from marginalize.fitted.inference.intervals import Intervals, Scale
from marginalize.fitted.quantities.estimands import Estimand
from marginalize.fitted.quantities.smoothness import require_gradient
from marginalize.fitted.record.reading import requirements_met
from marginalize.fitted.tables.options import Options
from marginalize.symbolic.building import names_in
from marginalize.symbolic.laws import Normal
from marginalize.symbolic.numbers import Floats

if TYPE_CHECKING:
    from marginalize.fitted.fit import Fit

_PLUG_IN = "plug-in estimates, no intervals"


def assess(
    fit: Fit, estimand: Estimand, scale: Scale, unit: Floats, options: Options
) -> tuple[dict[str, Floats], str]:
    """A table's numeric columns and their description. The quantity over `unit` has the range of `scale`."""
    used = [index for index, name in enumerate(fit.parameters) if name in estimand.parameters]
    names = [fit.parameters[index] for index in used]
    estimates = {name: fit.estimates[name] for name in names}
    cov = np.full((len(used), len(used)), np.nan) if fit.cov is None else fit.cov[np.ix_(used, used)]
    unknown = [name for name, variance in zip(names, np.diag(cov), strict=True) if np.isnan(variance)]
    lacking = ", ".join(unknown) if len(unknown) < len(names) else "the estimates"
    lack = f"no standard error is known for {lacking}"
    default = (
        "draws"
        if fit.draws is not None
        else "plug-in"
        if unknown and options.band == "pointwise"
        else "delta"
    )
    method = options.method or default
    if method in ("delta", "simulation") and unknown:
        raise ModelError(f"the method {method!r} needs the covariance of the estimates, but {lack}")

    estimate = _in_range(_finite(estimand.values(estimates), "estimate") / unit, scale)
    if method == "plug-in":
        remarks = [lack] if options.method is None else []
        remarks += [] if fit.estimated else ["at the means of the draws"]
        return {"estimate": estimate * unit}, "; ".join([_PLUG_IN, *remarks, *fit.notes])

    simultaneous = options.band == "simultaneous"
    if method == "delta":
        require_gradient(fit, estimand, [name for name, v in zip(names, np.diag(cov), strict=True) if v])
        gradient = _finite(estimand.gradient(estimates), "derivative") / unit
        found = intervals.delta(estimate, gradient, cov, scale, options.level, simultaneous, options.seed)
        how, remarks = f"delta method on the {scale.name} scale", _boundary_remarks(fit, names, cov)
    else:
        draws, how, remarks = _given(fit) if method == "draws" else _simulated(fit, names, cov, options)
        intervals.require_enough(len(next(iter(draws.values()))), options.level)
        centre = estimate if fit.estimated or method != "draws" else None
        blocks = _scaled(estimand.blocks(draws), unit, scale)
        found = intervals.from_draws(centre, blocks, scale, options.level, simultaneous)
        how = f"from {how}, on the {scale.name} scale" if simultaneous else f"percentiles of {how}"
    if method != "draws" and (fixed := [name for name, v in zip(names, np.diag(cov), strict=True) if v == 0]):
        remarks.append(f"treated as known: {', '.join(fixed)}")
    kind = "simultaneous (sup-t) band" if simultaneous else "pointwise intervals"
    words = "; ".join([f"{100 * options.level:g}% {kind}, {how}", *found.remarks, *remarks, *fit.notes])
    return _columns(found, unit), words


def _columns(found: Intervals, unit: Floats) -> dict[str, Floats]:
    return {name: getattr(found, name) * unit for name in ("estimate", "se", "lower", "upper")}


def _finite(values: Floats, what: str) -> Floats:
    if not np.isfinite(values).all():
        row = np.argmin(np.isfinite(np.atleast_2d(values)).all(axis=0)) + 1
        raise AccuracyError(f"the {what} on row {row} is undefined or beyond the range of doubles")
    return values


def _in_range(estimate: Floats, scale: Scale) -> Floats:
    inside = estimate.clip(scale.low, scale.high)
    if (outside := np.abs(inside - estimate) > 1e-12 * np.abs(inside)).any():
        row = int(np.argmax(outside))
        raise ModelError(
            f"on row {row + 1} the link gives {estimate[row]:g}, which is outside the family's range"
        )
    return inside


def _scaled(blocks: Iterator[Floats], unit: Floats, scale: Scale) -> Iterator[Floats]:
    start = 0
    for block in blocks:
        if not np.isfinite(block).all():
            raise AccuracyError("for some draws the quantity is undefined or beyond the range of doubles")
        yield (block / unit[start : start + block.shape[1]]).clip(scale.low, scale.high)
        start += block.shape[1]


def _given(fit: Fit) -> tuple[Mapping[str, Floats], str, list[str]]:
    if fit.draws is None:
        raise ModelError("the fit has no draws: add them with with_draws, or use the method 'simulation'")
    count = len(next(iter(fit.draws.values())))
    remarks = [] if fit.estimated else ["the estimate is the median over the draws"]
    if fit.failed:
        remarks.append(f"{fit.failed:,} of {count + fit.failed:,} refits failed and are left out")
    how = (
        f"{count:,} {fit.draws_are}"
        if fit.draws_are.endswith("draws")
        else f"{count:,} draws ({fit.draws_are})"
    )
    return fit.draws, how, remarks


def _simulated(
    fit: Fit, names: list[str], cov: Floats, options: Options
) -> tuple[Mapping[str, Floats], str, list[str]]:
    """Draws from the estimates' normal distribution, cut to the values that make a model."""
    if np.isnan(cov).any():
        raise ModelError(
            "simulation needs the correlations of the estimates; without them use the delta method"
        )
    noise = np.random.default_rng(options.seed).standard_normal((options.draws, len(names)))
    draws = {name: np.full(options.draws, value) for name, value in fit.estimates.items()}
    for name, deviation in zip(names, intervals.square_root(cov) @ noise.T, strict=True):
        draws[name] += deviation
    intervals.require_enough(options.draws, options.level)
    valid, checked = np.ones(options.draws, bool), requirements_met(fit.model, draws)
    for _, met in checked:
        valid &= met
    count = int(valid.sum())
    if count < max(options.draws / 10, intervals.fewest_draws(options.level)):
        broken, _ = min(checked, key=lambda pair: np.mean(pair[1]))
        raise ModelError(
            f"only {count:,} of {options.draws:,} simulated draws make a valid model, as the estimates lie "
            f"at or near the edge of the parameter space ({broken.reason}): "
            "use the bootstrap or the delta method"
        )
    left_out = f"{options.draws - count:,} more fell outside the parameter space and are left out"
    how = f"{count:,} draws from the normal distribution of the estimates"
    return {name: column[valid] for name, column in draws.items()}, how, [left_out] * (count < options.draws)


def _boundary_remarks(fit: Fit, names: list[str], cov: Floats) -> list[str]:
    """A covariance matrix is judged singular in units of its value one standard error further out."""
    further = {
        name: abs(fit.estimates[name]) + se for name, se in zip(names, np.sqrt(np.diag(cov)), strict=True)
    }
    singular = []
    for law in fit.model.random:
        if isinstance(law, Normal) and names_in(law.matrix) and names_in(law.matrix) <= further.keys():
            matrix, wider = matrices(law.matrix, fit.estimates)[0], matrices(law.matrix, further)[0]
            sd = np.sqrt(np.maximum(np.fmax(np.diag(matrix), np.diag(wider)), 1e-300))
            if np.linalg.eigvalsh(matrix / sd / sd[:, None])[0] < 1e-5:
                singular += [effect.name for effect in law.effects]
    if not singular:
        return []
    return [
        f"the fit is singular in {', '.join(singular)}, where the delta method is rough: prefer the bootstrap"
    ]
