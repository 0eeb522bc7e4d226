"""Checked interpolation of an integral with several varying parameters, on boxes round the points of a call.

Fixed panels in three or more dimensions would cost more than they save. Here samples along a box's edges
show how many Chebyshev nodes each axis needs, and the grid of those is sampled if it has far fewer nodes than
the box has points. As in `tables`, the logarithm is interpolated where the samples have one sign, and the
error is that of the samples plus the size of the last two orders along each axis.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from numpy.polynomial import chebyshev

from marginalize.fast.arithmetic.balls import DOUBLE, Ball, take
from marginalize.fast.arithmetic.intervals import Span
from marginalize.fast.arithmetic.special import Array
from marginalize.fast.interpolation.tables import LEBESGUE, chebyshev_nodes

WORTH_A_BOX = 2048  # points
_PROBE = 40  # nodes on each edge
_SPARE = 2  # orders beyond those that are needed, to show the error
_NOISE = 4  # of a coefficient, in units of the largest height
_FEWEST = 12  # nodes that an axis is likely to need
_POINTS_A_NODE = 2
_LEAST_RADIUS = 1e-3
_SLICE = 1024

Sampler = Callable[[Sequence[Ball], int], tuple[Array, Array]]


@dataclass(frozen=True)
class _Axis:
    """The range of the parameter at `index`, as places from -1 to 1."""

    index: int
    centre: float
    radius: float
    shift: float | None  # the places are even in log(value + shift), or with None in the value

    @classmethod
    def round(cls, index: int, values: Array) -> "_Axis":
        """An integral is smooth at a spread of zero, but often singular where a further parameter is."""
        ends = np.array([values.min(), values.max()])
        shift = 1.0 if index == 1 and ends[0] >= 0 else 0.0 if index > 1 and ends[0] > 0 else None
        low, high = ends if shift is None else np.log(ends + shift)
        radius = max((high - low) / 2, _LEAST_RADIUS)
        return cls(index, low + radius, radius, shift)

    def values(self, places: Array) -> Array:
        found = self.centre + self.radius * places
        return found if self.shift is None else np.maximum(np.exp(found) - self.shift, 0)

    def places(self, ball: Ball) -> Ball:
        """The error covers that of the nodes' places too."""
        value, moved = ball[0], 0 if ball[1] is None else ball[1]
        if self.shift is not None:
            value, moved = np.log(value + self.shift), moved / (value + self.shift) + 5
        return (value - self.centre) / self.radius, (moved + 4 * abs(self.centre)) / self.radius + 6


def interpolate(
    sample: Sampler,
    is_resolved: Callable[[Sequence[Span]], bool],
    parameters: Sequence[Ball],
    size: int,
    aim: float,
) -> tuple[Array, Array]:
    """Values and errors, NaN where no box serves. `aim` is the interpolation error sought, in units.

    A box must be one in which the integrand `is_resolved`, so that no feature can lie between its nodes.
    """
    values, errors = np.full((2, size), np.nan)
    varying = [index for index, (value, _) in enumerate(parameters) if value.ndim]
    finite = np.isfinite(sum(value for value, _ in parameters))
    groups = [np.flatnonzero(finite)]
    while groups:
        if len(points := groups.pop()) < max(WORTH_A_BOX, _POINTS_A_NODE * _FEWEST ** len(varying)):
            continue
        own = take(parameters, points)
        axes = [_Axis.round(index, own[index][0]) for index in varying]
        orders = None
        if is_resolved([(value.min(), value.max()) for value, _ in own]):
            orders = _orders(sample, own, axes, aim)
        if orders is None or max(orders) > _PROBE:
            axis = axes[np.argmax([axis.radius for axis in axes] if orders is None else orders)]
            lower = axis.places(own[axis.index])[0] < 0
            groups += [points[lower], points[~lower]] if 0 < lower.sum() < len(points) else []
        elif _POINTS_A_NODE * math.prod(orders) <= len(points):
            values[points], errors[points] = _in_box(sample, own, axes, orders)
    return values, errors


def _sampled(
    sample: Sampler, parameters: Sequence[Ball], axes: Sequence[_Axis], places: Sequence[Array]
) -> tuple[Array, Array, float, bool]:
    """The heights to interpolate, their errors, the scale taken out, and whether they are logarithms."""
    nodes = list(parameters)
    for axis, own in zip(axes, places, strict=True):
        nodes[axis.index] = axis.values(own.ravel()), None
    values, errors = (part.reshape(places[0].shape) for part in sample(nodes, places[0].size))
    if (values > 0).all() or (values < 0).all():
        scale = np.median(values)
        return np.log(values / scale), errors / abs(values), scale, True
    scale = abs(values).max()
    return values / scale, errors / scale, scale, False


@cache
def _to_series(order: int) -> Array:
    return np.linalg.inv(chebyshev.chebvander(chebyshev_nodes(order), order - 1))


def _orders(sample: Sampler, parameters: Sequence[Ball], axes: Sequence[_Axis], aim: float) -> list[int]:
    """The nodes that each axis needs on the box's edges; more than _PROBE if one has not converged."""
    edges = np.array(
        [
            np.broadcast_arrays(*corner[:i], chebyshev_nodes(_PROBE), *corner[i:])
            for i in range(len(axes))
            for corner in product((-1.0, 1.0), repeat=len(axes) - 1)
        ]
    )
    heights = _sampled(sample, parameters, axes, list(edges.swapaxes(0, 1)))[0]
    sizes = abs(heights @ _to_series(_PROBE).T).reshape(len(axes), -1, _PROBE).max(1)
    large = ~(sizes <= DOUBLE.unit * max(aim, _NOISE * abs(heights).max()))
    return [int(np.flatnonzero(line).max(initial=0)) + 1 + _SPARE for line in large]


def _in_box(
    sample: Sampler, parameters: Sequence[Ball], axes: Sequence[_Axis], orders: Sequence[int]
) -> tuple[Array, Array]:
    grid = np.meshgrid(*map(chebyshev_nodes, orders), indexing="ij")
    heights, inherited, scale, logarithmic = _sampled(sample, parameters, axes, grid)
    series, places, error = heights, [], LEBESGUE * inherited.max()
    for i, (axis, order) in enumerate(zip(axes, orders, strict=True)):
        series = np.tensordot(series, _to_series(order), (0, 1))
        lines = abs(np.tensordot(heights, _to_series(order), (i, 1)))
        place, moved = axis.places(parameters[axis.index])
        tail, slope = lines[..., -2:].sum(-1).max() / DOUBLE.unit, (lines @ np.arange(order) ** 2).max()
        error = error + LEBESGUE * tail + slope * moved
        places.append(place)
    error += 4 * len(axes) * abs(series).sum() + 8
    found = np.concatenate(
        [
            _sum(series, [x[start : start + _SLICE] for x in places])
            for start in range(0, len(places[0]), _SLICE)
        ]
    )
    if not logarithmic:
        return scale * found, abs(scale) * error + DOUBLE.tiny
    values = scale * np.exp(found)
    return values, abs(values) * error + DOUBLE.tiny


def _sum(series: Array, places: Sequence[Array]) -> Array:
    """A Chebyshev series in several variables. The first sum is a matrix product."""
    first, *others = (chebyshev.chebvander(x, n - 1).T for x, n in zip(places, series.shape, strict=True))
    total = np.tensordot(series, first, (0, 0))
    for basis in others:
        total = np.einsum("j...n,jn->...n", total, basis)
    return total
