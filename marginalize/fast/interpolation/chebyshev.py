"""A checked polynomial on one panel, from samples at Chebyshev points, edges included.

Where the samples have one sign their logarithm is interpolated, which keeps relative accuracy in the tails.
The error is that of the samples plus the size of the last two orders of coefficients, and a panel whose
coefficients have not died out is split. Where the function passes through zero, and samples in double-double
can be had, the polynomial is kept to that precision too, for the points near the zero.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from marginalize.fast.arithmetic.balls import DOUBLE, EXTENDED, Ball, Precision, converted
from marginalize.fast.arithmetic.elementary import PI
from marginalize.fast.arithmetic.extended import Array, double, is_extended, size
from marginalize.fast.arithmetic.intervals import Interval

Sampler = Callable[[Precision, Sequence[Ball]], Ball]
_LEBESGUE = 2  # sample errors are bounds several times their true size, and do not line up with the weights
_MAX_TAIL, _MAX_ERROR, _NOISE = 150, 750, 12  # in units of roundoff, unless less accuracy is wanted
_DEEP_TAIL = 1e-3  # for the points near a zero
_FAR_FROM_CONVERGED = 1e7
_LOST = 1e6  # the relative error of a sample, in units, from which it may be a zero
_SMALLEST = 1e-280


@dataclass(frozen=True)
class Polynomial:
    """scale * p, or scale * exp(p), in coordinates that run from -1 to 1 over the panel.

    Errors are in units of roundoff of `scale`, or of the value if it is `logarithmic`.
    """

    powers: Array  # the coefficients of p
    scale: float
    logarithmic: bool
    error: float
    slopes: tuple[float, ...]  # bounds on those of p
    precise: tuple[Array, float] | None  # the coefficients in full, and their error


@dataclass(frozen=True)
class Outcome:
    """A polynomial, or else the axes along which halves may do better, if any."""

    samples: int
    polynomial: Polynomial | None = None
    axes: tuple[int, ...] = ()
    is_singular: bool = False  # the trouble is more than slow convergence


@cache
def _places(order: int) -> Array:
    places = -np.cos(PI * np.arange(order, dtype=float) / (order - 1))
    places[0], places[-1] = -1, 1
    return (places - places[::-1]) / 2


@cache
def _to_series(order: int) -> Array:
    """The discrete cosine transform that turns values at `_places` into Chebyshev coefficients."""
    n = np.arange(order)
    halved = np.where(n % (order - 1) == 0, 0.5, 1)
    angles = PI * (np.outer(n, n[::-1]) % (2 * order - 2)).astype(float) / (order - 1)
    return np.cos(angles) * (2 * np.outer(halved, halved)) / (order - 1)


@cache
def _to_powers(order: int) -> Array:
    columns = [np.pad(chebyshev.cheb2poly(np.eye(n + 1)[n]), (0, order - 1 - n)) for n in range(order)]
    return EXTENDED.number(np.column_stack(columns))


def _transformed(values: Array, matrix: Callable[[int], Array]) -> Array:
    """The matrix applied along every axis."""
    for _ in range(values.ndim):
        own = matrix(len(values))
        if is_extended(values):
            values = (values[..., None] * np.moveaxis(own, 0, 1)[:, *(None,) * (values.ndim - 1)]).sum(0)
        else:
            values = np.tensordot(values, own.head, (0, 1))
    return values


def _exact_nodes(interval: Interval, places: Array) -> Array:
    found = (interval[1] - interval[0]) / 2 * (1 + places) + interval[0]
    return np.where(size(found) < EXTENDED.unit / 2 * (interval[1] - interval[0]), 0, found)


def nodes(at: Precision, interval: Interval, places: Array) -> Ball:
    """Doubles count as exact, since `_at_exact_nodes` makes up for their rounding."""
    found = _exact_nodes(interval, places)
    return (found, size(found) + (interval[1] - interval[0])) if at.extended else (found.head, None)


@cache
def _to_slopes(order: int) -> Array:
    """From values at `_places` to the derivatives there."""
    return chebyshev.chebvander(_places(order).head, order - 2) @ chebyshev.chebder(_to_series(order).head)


def _at_exact_nodes(heights: Array, box: Sequence[Interval]) -> Array:
    """Heights at nodes that were rounded to doubles, moved along their slopes to the true nodes."""
    moved = heights
    for axis, (interval, order) in enumerate(zip(box, heights.shape, strict=True)):
        shifts = _exact_nodes(interval, _places(order)).tail * 2 / (interval[1] - interval[0])
        moved = moved + np.moveaxis(np.tensordot(heights, _to_slopes(order), (axis, 1)) * shifts, -1, axis)
    return moved


def grid(at: Precision, box: Sequence[Interval], orders: Sequence[int]) -> list[Ball]:
    return [
        nodes(at, interval, _places(order).reshape(-1, *(1,) * (len(box) - 1 - axis)))
        for axis, (interval, order) in enumerate(zip(box, orders, strict=True))
    ]


def fit(sample: Sampler, box: Sequence[Interval], order: int, aim: float, precisely: bool) -> Outcome:
    """`order` is the most nodes on an axis, and `aim` the error sought. `precisely` allows double-doubles."""
    orders, count = [order] * len(box), 0
    if len(box) > 2:
        orders, count = _needed_orders(sample, box, order + 4, aim), 2 * len(box) * (order + 4)
        if axes := tuple(axis for axis, needed in enumerate(orders) if not 0 < needed <= order):
            return Outcome(count, axes=axes, is_singular=0 in orders)
    count += math.prod(orders)
    values, errors = sample(DOUBLE, grid(DOUBLE, box, orders))
    polynomial, axes = (
        _fitted((values, errors), DOUBLE, box, aim) if np.isfinite(errors).all() else (None, ())
    )
    if precisely and not axes and not (polynomial and _serves_everywhere(polynomial, values, aim)):
        values, errors = sample(EXTENDED, grid(EXTENDED, box, orders))
        polynomial, axes = (
            _fitted((values, errors), EXTENDED, box, aim) if np.isfinite(errors).all() else (None, ())
        )
    if 0 < np.isfinite(errors).sum() < errors.size:
        return Outcome(count, axes=tuple(range(len(box))), is_singular=True)
    return Outcome(count, polynomial, axes)


def _serves_everywhere(polynomial: Polynomial, values: Array, aim: float) -> bool:
    least = max(values.min(), -values.max(), 0) / abs(polynomial.scale)
    return polynomial.logarithmic or polynomial.error <= _allowed(aim) * least


def _allowed(aim: float) -> float:
    return max(_MAX_ERROR, 8 * aim)


def _needed_orders(sample: Sampler, box: Sequence[Interval], order: int, aim: float) -> list[int]:
    """From samples along two opposite edges for each axis. 0 where some fail."""
    places = EXTENDED.full((len(box), len(box), 2, order), -1)
    places[:, :, 1] = 1
    places[range(len(box)), range(len(box))] = _places(order)
    values, errors = sample(DOUBLE, [nodes(DOUBLE, interval, places[i]) for i, interval in enumerate(box)])
    if not np.isfinite(errors).all():
        return [0] * len(box)
    has_one_sign = (values > 0).all() or (values < 0).all()
    heights = np.log(values / np.median(values)) if has_one_sign else values / abs(values).max()
    sizes = abs(heights @ _to_series(order).head.T).max(1)
    large = sizes > DOUBLE.unit * max(aim, 4 * abs(heights).max())
    return [int(np.flatnonzero(line).max(initial=0)) + 3 for line in large]


def _fitted(
    samples: Ball, at: Precision, box: Sequence[Interval], aim: float
) -> tuple[Polynomial | None, tuple[int, ...]]:
    """The polynomial, or the axes to split. It is neither where the samples are not good enough."""
    values, errors = converted(samples, at, DOUBLE)
    if not (largest := abs(values).max()) > max(_SMALLEST, errors.max() / _LOST):
        return None, ()
    has_one_sign = values.min() > _SMALLEST or values.max() < -_SMALLEST
    if has_one_sign and (errors < _LOST * abs(values)).all():
        scale = values[tuple(order // 2 for order in values.shape)]
        noise = _LEBESGUE * (errors / abs(values)).max()
        heights = np.log(values / scale)
        heights = heights if at.extended else _at_exact_nodes(heights, box)
        polynomial, axes = _polynomial(heights, scale, True, noise + 2, aim)
        # Only a zero close by, at which the logarithm is singular, is a reason to do without it.
        if polynomial or _tails(_by_order(_transformed(heights, _to_series))).sum() < _FAR_FROM_CONVERGED:
            return polynomial, axes
    scale = 2.0 ** math.frexp(largest)[1]
    noise = _LEBESGUE * samples[1].max() / scale * (at.unit / DOUBLE.unit)
    # Where the function passes through zero, quadrature would do no better than the samples did.
    heights = samples[0] / scale if at.extended else _at_exact_nodes(values / scale, box)
    return _polynomial(heights, scale, False, noise, aim, noise)


def _by_order(series: Array) -> list[Array]:
    """For each axis, the size in units of the coefficients of each order."""
    sizes = size(series) / DOUBLE.unit
    return [sizes.sum(tuple(set(range(sizes.ndim)) - {axis})) for axis in range(sizes.ndim)]


def _tails(by_order: Sequence[Array]) -> Array:
    return np.array([line[-2:].sum() for line in by_order])


def _polynomial(
    heights: Array, scale: float, logarithmic: bool, noise: float, aim: float, excused: float = 0
) -> tuple[Polynomial | None, tuple[int, ...]]:
    series = _transformed(heights, _to_series)
    by_order = _by_order(series)
    tails = _tails(by_order)
    limit = max(_DEEP_TAIL if is_extended(heights) and aim < _MAX_TAIL else max(_MAX_TAIL, aim), noise)
    if not tails.sum() <= limit:
        return None, tuple(np.flatnonzero(tails > limit / len(tails)).tolist())
    # Orders that hold only rounding noise are dropped, which saves a third of the work.
    dropped = [np.cumsum(line[::-1]) for line in by_order]
    kept = [max(int((sums > max(_NOISE, aim / 4)).sum()), 1) for sums in dropped]
    powers = double(_transformed(series[tuple(map(slice, kept))], _to_powers))
    slopes = tuple(float(line @ np.arange(len(line)) ** 2) * DOUBLE.unit for line in by_order)
    trimmed = sum(line[order:].sum() for line, order in zip(by_order, kept, strict=True))
    rounding = 4 * abs(powers).sum() + 2 * sum(slopes) + 4
    error = noise + tails.sum() + trimmed + rounding
    if not error <= _allowed(aim) + excused:
        return None, () if noise > rounding else (int(np.argmax(slopes)),)
    precise = None
    if is_extended(heights):
        full = _transformed(series, _to_powers)
        precise = full, noise + 2 * tails.sum() + (8 + size(full).sum()) * EXTENDED.unit / DOUBLE.unit
    return Polynomial(powers, float(scale), logarithmic, float(error), slopes, precise), ()
