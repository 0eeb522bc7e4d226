"""Starting values: the fit without effects, and then a spread for each effect."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from marginalize.errors import ModelError
from marginalize.fitted.likelihood.newton import Expansion, ascend
from marginalize.fitted.likelihood.nodes import hermite
from marginalize.fitted.likelihood.quadrature import Likelihood
from marginalize.model import GLMM
from marginalize.model.effects import fixed_part
from marginalize.model.families import Ordinal
from marginalize.symbolic.building import locked, names_in, symbol
from marginalize.symbolic.numbers import Floats
from marginalize.symbolic.polynomials import linear

_CONSTANTS = [0.0] + [sign * 10.0**power for power in range(-6, 7) for sign in (1, -1)]
_DOUBLINGS, _STEPS, _SCATTERED_STEPS = 40, 100, 30
_FEW_STARTS, _MANY_STARTS, _ROWS_IN_ALL = 8, 60, 60_000  # large data get fewer starts
_MIX = (0.35, 0.35, 0.1, 0.1, 0.1)  # of a value, a rate, their logarithms, and a number near 1
_RIVALS = 3  # starts that are followed up with the effects
_ALIKE = 0.5  # in log likelihood, of two rough climbs that have found the same maximum


def starting_values(
    likelihood: Likelihood, model: GLMM, given: Mapping[str, float], search: bool
) -> list[Floats]:
    """Working values at which the likelihood is finite. The first has the user's own, which are `given`.

    With `search`, a model that can have several maxima also gets the most promising of many scattered starts.
    """
    scale = likelihood.structure.scale
    known = scale.working(given)
    of_factor = names_in(*(value for row in scale.factor for value in row))
    guesses = dict.fromkeys(of_factor.difference(entry.name for entry in scale.entries), 0.5)
    guesses |= dict.fromkeys(scale.spreads, 1.0)
    if isinstance(model.family, Ordinal):
        guesses |= {str(cut): k - len(model.family.cuts) / 2 for k, cut in enumerate(model.family.cuts)}
    fixed_effects = np.array([name not in of_factor for name in scale.names])
    free = fixed_effects & ~np.isin(scale.names, list(known))
    laplace, starts = np.zeros(len(likelihood.data.labels), np.intp), []
    for default in (0.0, 1.0):
        point = np.array([known.get(name, guesses.get(name, default)) for name in scale.names])
        usual = _without_effects(likelihood, point, free, _CONSTANTS, _STEPS).point if free.any() else point
        if np.isfinite(likelihood.value(start := _with_spreads(likelihood, usual, known), laplace)):
            starts.append(start)
            break
    if search and fixed_effects.any() and (count := _count_of_starts(likelihood, model)):
        others = [
            _with_spreads(likelihood, own, ()) for own in _scattered(likelihood, usual, fixed_effects, count)
        ]
        starts += [own for own in others if np.isfinite(likelihood.value(own, laplace))]
    if not starts:
        raise ModelError(
            f"the likelihood is zero or undefined at the start: give start= for {', '.join(scale.names)}"
        )
    return starts


@locked
def _count_of_starts(likelihood: Likelihood, model: GLMM) -> int:
    """Zero for a predictor that is linear in its parameters and effects, and a few for a zero part."""
    unknowns = [symbol(name) for name in (*likelihood.structure.scale.names, *model.effects)]
    slopes = (model.predictor.diff(effect) for effect in unknowns[-len(model.effects) :])
    # A parameter may scale an effect, as a loading does; the fixed part must be linear.
    fixed = fixed_part(model.predictor, model.effects)
    if linear(fixed, unknowns) is None or any(
        names_in(slope).intersection(model.effects) for slope in slopes
    ):
        return int(np.clip(_ROWS_IN_ALL // len(likelihood.data.response), _FEW_STARTS, _MANY_STARTS))
    return _FEW_STARTS * (model.zero is not None)


def _scattered(likelihood: Likelihood, usual: Floats, free: NDArray[np.bool_], count: int) -> list[Floats]:
    """The best few of the different fits without effects that `count` seeded starts lead to.

    A parameter is usually a level, a place or a rate, so it starts at a value or a reciprocal from the data.
    """
    data, scale, rng = likelihood.data, likelihood.structure.scale, np.random.default_rng(0)
    columns = [data.response, *(own for own in data.covariates.values() if len(np.unique(own)) > 2)]
    varied = free & ~np.isin(scale.names, list(scale.logged))

    def guess() -> float:
        column = columns[rng.integers(len(columns))]
        size = np.ptp(column) or 1.0
        rate = rng.choice([-1, 1, 1]) * 10 ** rng.uniform(-0.5, 1.5) / size
        return float(
            rng.choice([rng.choice(column), rate, np.log(abs(rate)), np.log(size), rng.normal()], p=_MIX)
        )

    found = []
    for _ in range(count):
        point = np.where(varied, [guess() for _ in usual], usual)
        if (end := _without_effects(likelihood, point, free, [0.0], _SCATTERED_STEPS)).is_finite:
            found.append(end)
    kept = [_without_effects(likelihood, usual, free, [0.0], 0)]
    for end in sorted(found, key=lambda end: -end.value):
        if len(kept) <= _RIVALS and not any(abs(end.value - other.value) < _ALIKE for other in kept):
            kept.append(end)
    return [end.point for end in kept[1:]]


def _without_effects(
    likelihood: Likelihood, point: Floats, free: NDArray[np.bool_], constants: Sequence[float], steps: int
) -> Expansion:
    """Roughly the maximum in the `free` parameters with every effect at its mean. The point has all."""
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
    best = max(((point + constant * shift)[free] for constant in constants), key=value)
    scale = likelihood.structure.scale
    logged = np.isin(scale.names, list(scale.logged))[free]
    end = ascend(expand, value, expand(best), logged=logged, steps=steps, within=0.1, slack=0)
    return replace(end, point=whole(end.point))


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
