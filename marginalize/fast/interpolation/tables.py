"""Checked interpolation of an expectation as a function of its location and its spread.

The plane is cut into fixed panels. On first use a panel is sampled by quadrature at 16 by 16 Chebyshev
points, edges included. Where the samples have one sign their logarithm is interpolated, which keeps relative
accuracy in the tails. The panel's error is that of the samples plus the size of the last two orders of
coefficients, and a panel whose coefficients have not died out is never used.
"""

import math
import threading
from bisect import bisect_left
from collections.abc import Callable
from operator import itemgetter

import numpy as np
from numpy.polynomial import chebyshev

from marginalize.fast.arithmetic.balls import DOUBLE, Ball
from marginalize.fast.arithmetic.intervals import Span
from marginalize.fast.arithmetic.special import Array


def chebyshev_nodes(order: int) -> Array:
    return -np.cos(np.pi * np.arange(order) / (order - 1))


_ORDER = 16
_NODES = chebyshev_nodes(_ORDER)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, _ORDER - 1))
_TO_POWERS = np.column_stack(
    [np.pad(chebyshev.cheb2poly(np.eye(n + 1)[n]), (0, _ORDER - 1 - n)) for n in range(_ORDER)]
)
_DEGREES = np.arange(_ORDER, dtype=float)
LEBESGUE = 2  # sample errors are bounds several times their true size, and do not line up with the weights
_MAX_TAIL = 150  # units of roundoff
_MAX_ERROR = 750
_NOISE = 8

_BANDS, _COLUMNS = 40, 128
_OUTSIDE = _BANDS * _COLUMNS
_OFFSET, _RATE = 0.1, 2.0  # band = _RATE log(1 + variance/_OFFSET); the last ends past sd 1e3
_SPREADS = _OFFSET * np.expm1(np.arange(_BANDS + 1) / _RATE)
_FREE_PANELS, _POINTS_A_PANEL = 24, 32  # what a call may build: a panel costs as much as 256 points
_SLICE = 4104  # no power of two, or the rows of a block would share cache lines

Sampler = Callable[[Array, Array], tuple[Array, Array]]
_SCALE, _BASE, _BY_LOCATION, _BY_SPREAD, _LINEAR = range(5)


class Table:
    """`sample(location, scale)` interpolated. The spread is the variance if it is `even`, else the scale.

    `is_resolved` says that no feature can lie between the nodes of panels, given their spans of the location
    and whether their spread keeps away from zero.
    A `thrifty` table, whose samples are dear, builds a panel only for as many points as it has samples.
    Panels widen with the scale, which smooths the function, unless they are `narrow`.
    """

    def __init__(
        self,
        sample: Sampler,
        is_resolved: Callable[[Span, Array], Array],
        even: bool,
        thrifty: bool,
        narrow: bool,
    ) -> None:
        self._sample, self._is_resolved, self._even = sample, is_resolved, even
        self._thrifty = thrifty
        scales = np.sqrt(_SPREADS) if even else _SPREADS
        # Powers of two, so that a point's place in its panel is exact.
        self._per_unit = 2.0 ** -np.floor(np.log2(np.clip(scales, 0.5, 0.5 if narrow else np.inf)))
        self._built = np.zeros(_OUTSIDE + 1, bool)
        self._built[_OUTSIDE] = True
        self._facts = np.full((5, _OUTSIDE + 1), np.nan)
        self._facts[_LINEAR] = 0
        self._powers: dict[int, Array] = {}  # by panel: [power of the location, power of the spread]
        self._orders = np.ones((_OUTSIDE + 1, 2), int)  # how many powers of location and spread each uses
        self._lock = threading.Lock()

    def at_point(self, location: Ball, spread: Ball) -> Ball | None:
        """The same as a call, for one point."""
        mean, variance = float(location[0]), float(spread[0])
        if not 0 <= variance < _SPREADS[-1]:
            return None
        band, y = divmod(_RATE * math.log1p(variance / _OFFSET), 1)
        column, x = divmod(mean * float(self._per_unit[int(band)]), 1)
        if not (-_COLUMNS // 2 <= column < _COLUMNS // 2 and band < _BANDS):
            return None
        panel = int(band * _COLUMNS + column) + _COLUMNS // 2
        if not self._built[panel]:
            self._build(np.array([panel]))
        if (matrix := self._powers.get(panel)) is None:
            return None
        height = (2 * x - 1) ** _DEGREES @ matrix @ (2 * y - 1) ** _DEGREES[: matrix.shape[1]]
        scale, base, by_location, by_spread, linear = self._facts[:, panel].tolist()
        value = scale * (height if linear else np.exp(height))
        error = base + by_location * (location[1] or 0) + by_spread * (spread[1] or 0)
        return value, np.float64(error * abs(scale if linear else value))

    def _locate(self, location: Array, spread: Array) -> tuple[Array, Array, Array]:
        """Each point's panel, and its place there as x and y from -1 to 1."""
        y = np.log1p(spread * (1 / _OFFSET))
        y *= _RATE
        band = np.floor(y)
        x = location * self._per_unit.take(band.astype(np.intp), mode="clip")
        column = np.floor(x)
        x -= column + 0.5
        y -= band + 0.5
        x *= 2
        y *= 2
        inside = (column >= -_COLUMNS // 2) & (column < _COLUMNS // 2) & ((band >= 0) & (band < _BANDS))
        column += band * _COLUMNS + _COLUMNS // 2
        return (column if inside.all() else np.where(inside, column, _OUTSIDE)).astype(np.intp), x, y

    def __call__(self, location: Ball, spread: Ball) -> tuple[Array, Array]:
        """Values and errors for a vector of locations; NaN where the table does not serve."""
        panel, x, y = self._locate(location[0], spread[0])
        counts = np.bincount(panel, minlength=_OUTSIDE + 1)
        touched = np.flatnonzero(counts)
        if self._thrifty or len(touched) > _FREE_PANELS + len(panel) // _POINTS_A_PANEL:
            # By this call's points alone, so that a value never depends on earlier calls.
            least = _ORDER**2 if self._thrifty else _POINTS_A_PANEL // 2
            panel = np.where(counts[panel] < least, _OUTSIDE, panel)
            counts = np.bincount(panel, minlength=_OUTSIDE + 1)
            touched = np.flatnonzero(counts)
        if not self._built[touched].all():
            self._build(touched)

        heights = (
            self._in_panels(panel, touched, counts, x, y) if y.ndim else self._in_band(panel, touched, x, y)
        )
        scale, error = self._facts[_SCALE].take(panel), self._facts[_BASE].take(panel)
        for row, moved in ((_BY_LOCATION, location[1]), (_BY_SPREAD, spread[1])):
            if moved is not None:
                error += self._facts[row].take(panel) * moved
        if self._facts[_LINEAR, touched].any():
            linear = self._facts[_LINEAR].take(panel) > 0
            values = scale * np.where(linear, heights, np.exp(heights))
            return values, error * abs(np.where(linear, scale, values))
        values = np.exp(heights, out=heights)
        values *= scale
        error *= abs(values)
        return values, error

    def _in_band(self, panel: Array, touched: Array, x: Array, y: Array) -> Array:
        """At one spread each panel is a polynomial in the location alone: Horner's rule on gathered rows."""
        rows, weights = np.zeros((self._orders[touched, 0].max(), _OUTSIDE + 1)), y**_DEGREES
        for index in touched.tolist():
            if (matrix := self._powers.get(index)) is not None:
                rows[:, index] = matrix[: len(rows)] @ weights[: matrix.shape[1]]
        heights = rows[-1].take(panel)
        for row in rows[-2::-1]:
            heights *= x
            heights += row.take(panel, mode="wrap")
        return heights

    def _in_panels(self, panel: Array, touched: Array, counts: Array, x: Array, y: Array) -> Array:
        """With the points sorted by panel, the sum over powers of the spread is a matrix product."""
        order = np.argsort(panel.astype(np.uint16), kind="stable")
        x, y = x.take(order), y.take(order)
        runs = list(zip(touched.tolist(), np.cumsum(counts[touched]).tolist(), strict=True))
        powers, rows = np.ones((_ORDER, min(len(x), _SLICE))), np.zeros((_ORDER, min(len(x), _SLICE)))
        heights, first = np.empty(len(x)), 0
        for start in range(0, len(x), _SLICE):
            stop = min(start + _SLICE, len(x))
            last = bisect_left(runs, stop, key=itemgetter(1))
            top, depth = self._orders[touched[first : last + 1]].max(0).tolist()
            factor, size = y[start:stop], stop - start
            for n in (1, 2, 4, 8):
                if n < depth:
                    np.multiply(
                        powers[: min(n, depth - n), :size], factor, out=powers[n : min(2 * n, depth), :size]
                    )
                    factor = factor * factor
            done = 0
            for index, end in runs[first : last + 1]:
                part = slice(done, done := min(end - start, size))
                if (matrix := self._powers.get(index)) is not None:
                    np.matmul(matrix[:top], powers[: matrix.shape[1], part], out=rows[:top, part])
            total, factor = rows[top - 1, :size], x[start:stop]
            for row in rows[: top - 1, :size][::-1]:
                total *= factor
                total += row
            heights[order[start:stop]] = total
            first = last
        return heights

    def _build(self, panels: Array) -> None:
        with self._lock:
            panels = panels[~self._built[panels]]
            band, column = np.divmod(panels, _COLUMNS)
            width, share = 1 / self._per_unit[band], (1 + _NODES) / 2
            locations = (column[:, None] - _COLUMNS // 2 + share) * width[:, None]
            spreads = _OFFSET * np.expm1((band[:, None] + share) / _RATE)
            usable = np.flatnonzero(self._is_resolved((locations[:, 0], locations[:, -1]), band > 0))
            locations, spreads = locations[usable], spreads[usable]
            grid = np.broadcast_arrays(
                locations[:, :, None], (np.sqrt(spreads) if self._even else spreads)[:, None]
            )
            values, errors = (part.reshape(grid[0].shape) for part in self._sample(*map(np.ravel, grid)))
            for i, panel in enumerate(panels[usable].tolist()):
                self._fit(panel, values[i], errors[i], locations[i], spreads[i])
            self._built[panels] = True

    def _fit(self, panel: int, values: Array, errors: Array, locations: Array, spreads: Array) -> None:
        for linear in (False, True):
            scale = abs(values).max() if linear else values[_ORDER // 2, _ORDER // 2]
            heights = values / scale if linear else np.log(values / scale)
            series = _TO_CHEBYSHEV @ heights @ _TO_CHEBYSHEV.T
            tail = (abs(series[-2:]).sum() + abs(series[:-2, -2:]).sum()) / DOUBLE.unit
            # Orders that hold only rounding noise are dropped, which saves a third of the work.
            rows, columns = (_needed(abs(series).sum(axis)) for axis in (1, 0))
            powers = _TO_POWERS[:, :rows] @ series[:rows, :columns] @ _TO_POWERS[:columns, :columns].T
            # Bounds on the slopes, for the errors of the arguments and of their places in the panel.
            by_x, by_y = abs(series).sum(1) @ _DEGREES**2, abs(series).sum(0) @ _DEGREES**2
            by_location = 2 * by_x / (locations[-1] - locations[0])
            inherited = LEBESGUE * (errors / abs(scale if linear else values)).max()
            base = inherited + tail + 2 * _NOISE + 4 * abs(powers).sum() + 4
            base += by_location * abs(locations).max() + by_y * (8 + 6 * (panel // _COLUMNS))
            # Where the function passes through zero, quadrature would do no better than the samples did.
            allowed = _MAX_ERROR + inherited * (linear and values.min() < 0 < values.max())
            if tail < _MAX_TAIL and base < allowed and abs(scale) > 1e-280:
                self._powers[panel], self._orders[panel] = powers, (rows, columns)
                by_spread = 2 * by_y * _RATE / (_OFFSET + spreads[0])
                self._facts[:, panel] = scale, base, by_location, by_spread, linear
                return


def _needed(sizes: Array) -> int:
    """How many leading orders leave out no more than _NOISE units."""
    return max(int((np.cumsum(sizes[::-1]) > _NOISE * DOUBLE.unit).sum()), 1)
