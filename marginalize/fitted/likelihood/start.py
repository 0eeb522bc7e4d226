"""Starting values: the fit without effects, and then a spread for each effect."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from marginalize.errors import ModelError
from marginalize.fitted.likelihood.newton import Expansion, ascend
from marginalize.fitted.likelihood.nodes import hermite
from marginalize.fitted.likelihood.quadrature import Likelihood
from marginalize.model import GLMM
from marginalize.model.families import Ordinal
from marginalize.symbolic.building import names_in
from marginalize.symbolic.numbers import Floats

_CONSTANTS = [0.0] + [sign * 10.0**power for power in range(-6, 7) for sign in (1, -1)]
_DOUBLINGS = 40


def starting_values(likelihood: Likelihood, model: GLMM, given: Mapping[str, float]) -> Floats:
    """Working values at which the likelihood is finite. `given` holds any of the user's own."""
    scale = likelihood.structure.scale
    known = scale.working(given)
    of_factor = names_in(*(value for row in scale.factor for value in row))
    guesses = dict.fromkeys(of_factor.difference(entry.name for entry in scale.entries), 0.5)
    guesses |= dict.fromkeys(scale.spreads, 1.0)
    if isinstance(model.family, Ordinal):
        guesses |= {str(cut): k - len(model.family.cuts) / 2 for k, cut in enumerate(model.family.cuts)}
    free = np.array([name not in known and name not in of_factor for name in scale.names])
    for default in (0.0, 1.0):
        point = np.array([known.get(name, guesses.get(name, default)) for name in scale.names])
        point = _without_effects(likelihood, point, free) if free.any() else point
        point = _with_spreads(likelihood, point, known)
        if np.isfinite(likelihood.value(point, np.zeros(len(likelihood.data.labels), np.intp))):
            return point
    raise ModelError(
        f"the likelihood is zero or undefined at the start: give start= for {', '.join(scale.names)}"
    )


def _without_effects(likelihood: Likelihood, point: Floats, free: NDArray[np.bool_]) -> Floats:
    """Roughly the maximum in the `free` parameters with every effect at its mean."""
    batch, rule = likelihood.whole, hermite(0, likelihood.dimension)
    moves = np.tile(np.eye(likelihood.dimension + 1), (len(batch.groups), 1, 1))

    def whole(part: Floats) -> Floats:
        values = point.copy()
        values[free] = part
        return values

    def value(part: Floats) -> float:
        return float(batch.log_terms(likelihood.coefficients(whole(part)), moves, rule).sum())

    def expand(part: Floats) -> Expansion:
        coefficients = likelihood.coefficients(whole(part))
        logs, gradient, hessian = batch.derivatives(coefficients, coefficients.slopes(), moves, rule)
        return Expansion(part, float(logs.sum()), gradient[free], hessian[np.ix_(free, free)])

    # Under a link such as the inverse, a predictor of zero has no likelihood: try other constants.
    shift = np.zeros(len(point))
    for slope in likelihood.coefficients(point).slopes():
        if (slope.channel, slope.j) == (0, 0) and np.isfinite(slope.first).all():
            design = slope.first * free[slope.parameters]
            shift[slope.parameters] = np.linalg.lstsq(design, np.ones(len(design)))[0]
    best = max(((point + constant * shift)[free] for constant in _CONSTANTS), key=value)
    scale = likelihood.structure.scale
    logged = np.isin(scale.names, list(scale.logged))[free]
    return whole(ascend(expand, value, expand(best), logged=logged, steps=100, within=0.1, slack=0).point)


def _with_spreads(likelihood: Likelihood, point: Floats, known: Collection[str]) -> Floats:
    """Start each spread where a group's data weigh as much as the law, and double while that is better.

    A known spread is kept unless it is well below that: zero is a stationary point, which is slow to leave.
    """
    scale = likelihood.structure.scale
    places = [scale.names.index(name) for name in scale.spreads]
    unit = point.copy()
    unit[np.isin(scale.names, [entry.name for entry in scale.entries])] = 0
    unit[places] = 1
    origin = np.zeros((len(likelihood.data.labels), likelihood.dimension))
    curvatures = likelihood.whole.shape_at(likelihood.coefficients(unit), origin)[2]
    information = abs(curvatures.diagonal(axis1=1, axis2=2) - 1).mean(axis=0)[list(scale.spreads.values())]
    usual = np.where(information > 0, information**-0.5, 1)
    kept = np.isin(list(scale.spreads), list(known)) & (point[places] > usual / 2)
    point = point.copy()
    point[places] = np.where(kept, point[places], usual)
    places = [place for place, keep in zip(places, kept, strict=True) if not keep]
    laplace = np.zeros(len(origin), np.intp)
    best = likelihood.value(point, laplace)
    for _ in range(_DOUBLINGS if places else 0):
        wider = point.copy()
        wider[places] *= 2
        if not (value := likelihood.value(wider, laplace)) > best:
            break
        point, best = wider, value
    return point
