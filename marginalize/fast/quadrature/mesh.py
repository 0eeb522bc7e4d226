"""Cutting the range of integration into cells, for many points at once, from interval bounds.

A cell is dropped once its ceiling shows it negligible, and what was dropped is counted as error. A cell is
kept once no function in the integrand varies too fast in it. So no pole, kink, narrow peak or far bump can
lie unseen, and an expectation that does not exist never runs out of cells to split.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from marginalize.fast.arithmetic.balls import Ball, Precision
from marginalize.fast.arithmetic.intervals import Span, Watch
from marginalize.fast.arithmetic.special import Array
from marginalize.fast.quadrature.integrand import Integrand

Limits = tuple[float, float]

# Cell ends on a half line. Each is below the square of the last, so that t**2 outweighs any multiple of t.
_ENDS = np.array([0, 2, 5, 11, 32, *2.0 ** np.array([8, 12, 18, 27, 40, 60, 90, 135, 200])])
_CORE = 11  # cells within this are surveyed for every point
_VANISHED = -1e6  # a tail this low decays faster than any power
MAX_CELLS = 1000  # for one point
_MAX_ROUNDS = 90
_SLICE = 16384


@dataclass(frozen=True)
class Mesh:
    """Cells from `low` to `high`, each for the point `owner`; the rest has one entry for each point."""

    owner: Array
    low: Array
    high: Array
    scale: Array  # about the logarithm of the integral of the absolute value
    lost: Array  # the logarithm of a bound on what was dropped
    failed: Array


def _partition(at: Precision, limits: Limits) -> Span:
    ends = np.unique(np.clip(np.concatenate([-_ENDS, _ENDS]), *limits)).astype(at.dtype)
    return ends[:-1], ends[1:]


def build_mesh(
    integrand: Integrand,
    limits: Limits,
    at: Precision,
    parameters: Sequence[Ball],
    size: int,
    negligible: float,
    scale: Array | None = None,
) -> Mesh:
    """The mesh for `size` points. Mass below exp(`negligible`) is dropped; `scale` overrules the estimate."""
    values = [value for value, _ in parameters]
    slivers = [tuple(np.broadcast_to(end, size) for end in span) for span in integrand.kinks(at, parameters)]
    margin = 5 - np.log(at.unit)
    best = np.full(size, -np.inf) if scale is None else scale
    lost, count = np.full(size, -np.inf), np.zeros(size, int)

    # The far cells are surveyed once, over the hull of all the points.
    first, last = _partition(at, limits)
    is_core = np.maximum(-first, last) <= _CORE
    far = first[~is_core], last[~is_core]
    hull = [(value.min(), value.max()) for value in values]
    far_mass = (integrand.survey(at, far, hull).ceiling + np.log(far[1] - far[0])).astype(float)
    failed = np.zeros(size, bool) | _may_not_decay(integrand, at, far, far_mass, values)

    owner = np.repeat(np.arange(size), is_core.sum())
    low, high = np.tile(first[is_core], size), np.tile(last[is_core], size)
    kept = []
    for turn in range(_MAX_ROUNDS):
        ceiling, floor, likely, steep, rough = _masses(integrand, at, owner, low, high, values)
        if scale is None:
            np.fmax.at(best, owner, np.where(rough | (steep > -np.inf), floor, likely))
        threshold = np.maximum(best - margin, negligible)
        dropped = (ceiling <= threshold[owner]) | (high - low <= 4 * at.unit * abs(high))
        middle = _middle(low, high)
        for start, end in slivers:
            start, end = start[owner], end[owner]
            dropped |= (low >= start) & (high <= end)
            for edge in (start, end):
                inside = (low < edge) & (edge < high)
                middle, rough = np.where(inside, edge, middle), rough | inside
        np.logaddexp.at(lost, owner[dropped], ceiling[dropped])
        cut = ~dropped & (rough | (steep > threshold[owner]) | (ceiling == np.inf))
        done = ~dropped & ~cut
        kept.append((owner[done], low[done], high[done], ceiling[done]))
        count += np.bincount(owner[cut], minlength=size)
        failed |= (count > MAX_CELLS) | (lost == np.inf)
        cut &= ~failed[owner]
        owner, low, high = halve(owner[cut], low[cut], middle[cut], high[cut])
        if turn == 0 and len(far_mass):
            needed = far_mass > threshold[:, None]
            lost = np.logaddexp(lost, np.where(needed, -np.inf, far_mass).max(1) + np.log(len(far_mass)))
            points, cells = np.nonzero(needed)
            owner, low, high = map(np.append, (owner, low, high), (points, far[0][cells], far[1][cells]))
        if not len(owner):
            break
    failed[owner] = True
    owner, low, high, ceiling = map(np.concatenate, zip(*kept, strict=True))
    dropped = ceiling <= threshold[owner]
    np.logaddexp.at(lost, owner[dropped], ceiling[dropped])
    failed[owner[~dropped & (np.maximum(-low, high) == _ENDS[-1])]] = True
    live = ~dropped & ~failed[owner]
    return Mesh(owner[live], low[live], high[live], np.maximum(best, negligible), lost, failed)


def halve(owner: Array, low: Array, middle: Array, high: Array) -> tuple[Array, Array, Array]:
    return np.concatenate([owner, owner]), np.concatenate([low, middle]), np.concatenate([middle, high])


def _middle(low: Array, high: Array) -> Array:
    """The geometric mean for a far cell that spans orders of magnitude, and else the midpoint."""
    near, far = np.minimum(abs(low), abs(high)), np.maximum(abs(low), abs(high))
    return np.where((near > 1) & (far > 4 * near), np.copysign(np.sqrt(near * far), low), (low + high) / 2)


def _masses(
    integrand: Integrand, at: Precision, owner: Array, low: Array, high: Array, values: Sequence[Array]
) -> tuple[Array, ...]:
    """The survey of each cell, as logarithms of masses."""
    masses, rough = np.empty((4, len(owner))), np.empty(len(owner), bool)
    stride = _SLICE // len(_ENDS) ** (integrand.dimensions - 1)  # an inner integral multiplies the cells
    for start in range(0, len(owner), stride):
        part = slice(start, start + stride)
        own = (value[owner[part]] if value.ndim else value for value in values)
        found = integrand.survey(at, (low[part], high[part]), [(value, value) for value in own])
        width = np.log(high[part] - low[part])
        for row, height in zip(masses, (found.ceiling, found.floor, found.likely, found.steep), strict=True):
            row[part] = height + width
        rough[part] = found.rough
    masses[1:3, masses[0] == np.inf] = -np.inf
    return *masses, rough


def _may_not_decay(
    integrand: Integrand, at: Precision, far: Span, mass: Array, values: Sequence[Array]
) -> Array:
    """Where some term times |t| is not falling at the last cell: it may be negligible there, yet diverge."""
    doubtful = np.False_
    for end in (-_ENDS[-1], _ENDS[-1]):
        if (mass[(far[0] == end) | (far[1] == end)] > _VANISHED).any():
            t = np.array([[end / 2**30], [end]], at.dtype)
            for ceiling in integrand.survey(at, (t, t), [(value, value) for value in values]).ceilings:
                before, after = ceiling + np.log(abs(t))
                doubtful = doubtful | ~((after < before - 1) | (after < _VANISHED))
    return doubtful


def enclose(integrand: Integrand, limits: Limits, watch: Watch, parameters: Sequence[Span]) -> Span:
    """Loose bounds on the logarithm of the integral of the absolute value, over spans of the parameters.

    Integration only widens features, so an outer cell is fine enough if it is so for the centre of this law.
    """
    at = Precision.of(np.result_type(np.float64, *(low for low, _ in parameters)).type)
    centre = at.dtype(0 if limits[0] == -limits[1] else 0.25)
    middle = integrand.survey(at, (centre, centre), parameters)
    watch.rough = watch.rough | middle.rough
    watch.smooth((np.fmax(middle.likely, -1e300), np.fmax(middle.ceiling, -1e300)))
    shape = np.broadcast_shapes(*(np.shape(end) for span in parameters for end in span))
    low, high = (ends.reshape(-1, *(1,) * len(shape)) for ends in _partition(at, limits))
    found, width = integrand.survey(at, (low, high), parameters), np.log(high - low)
    ceiling = (found.ceiling + width).max(0) + np.log(len(low))
    watch.broken = watch.broken | (ceiling == np.inf)
    return reduce(np.fmax, found.floor + width), ceiling
