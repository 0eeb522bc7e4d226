"""The values of the panels' polynomials at many points."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from marginalize.fast.arithmetic.balls import Ball
from marginalize.fast.arithmetic.extended import Array, Extended, extended, two_sum
from marginalize.fast.arithmetic.intervals import Interval
from marginalize.fast.interpolation.chebyshev import Polynomial

_SLICE = 4104  # no power of two, or the rows of a block would share cache lines
_BASIS = 2**17  # values in the basis of a slice
_SMALL_ERROR = 350  # in units
_SHIFTED = 8
_NONE = Polynomial(np.zeros(1), math.nan, True, math.nan, (), None)
_DEGREES = np.arange(32.0)


class Patchwork:
    """The polynomials of some panels, which may be None, on their `boxes`."""

    def __init__(self, polynomials: Sequence[Polynomial | None], boxes: Array) -> None:
        self.polynomials = polynomials
        own, dimensions = [polynomial or _NONE for polynomial in polynomials], boxes.shape[1]
        self._centres, self._radii = boxes.mean(2).T.copy(), (np.diff(boxes)[..., 0] / 2).T.copy()
        self._scales, self._errors = np.array([(p.scale, p.error) for p in own]).T.copy()
        self._is_known = np.isfinite(self._scales)
        self._is_linear = np.array([not p.logarithmic for p in own])
        self._slopes = np.array([p.slopes or (0,) * dimensions for p in own]).T / self._radii
        # Factors of moderate size go into the exponent, which saves a pass over the points.
        self._shifts = np.log(np.where(self._is_linear, np.nan, np.where(self._is_known, self._scales, 1)))
        self._is_shifted = bool((abs(self._shifts) < _SHIFTED).all())
        if self._is_shifted:
            self._errors += 6 * abs(self._shifts)
        self._orders = np.array([p.powers.shape if p.slopes else (1,) * dimensions for p in own])

    @cached_property
    def _powers(self) -> Array:
        """The coefficients, padded to one shape, in the distances from the centres."""
        found = _padded([p and p.powers for p in self.polynomials])
        if self._is_shifted:
            found[:, *(0,) * len(self._radii)] += self._shifts
        for axis, radii in enumerate(self._radii, 1):
            scaled = np.moveaxis(found, axis, -1)
            scaled /= radii.reshape(-1, *(1,) * (found.ndim - 1)) ** _DEGREES[: scaled.shape[-1]]
        return found

    def __call__(self, inputs: Sequence[Ball], leaf: Array, used: Array, allowed: float) -> Ball:
        """Values and errors, which are NaN but in the `used` panels.

        A point whose relative error passes `allowed` units is taken in double-double, if its panel has that.
        """
        if not (used & self._is_known).any():
            return np.full(len(leaf), np.nan), np.full(len(leaf), np.nan)
        powers, varying = self._powers, [axis for axis, (x, _) in enumerate(inputs) if x.ndim]
        for axis in reversed(range(len(inputs))):
            if axis not in varying:
                basis = (inputs[axis][0] - self._centres[axis, :, None]) ** _DEGREES[: powers.shape[axis + 1]]
                powers = np.einsum("l...n,ln->l...", np.moveaxis(powers, axis + 1, -1), basis)
        coordinates = [inputs[axis][0] for axis in varying]
        if len(varying) == 1:
            rows = powers[:, : self._orders[used, varying[0]].max()].T.copy()
            values = _gathered(rows, self._centres[varying[0]], leaf, coordinates[0])
        else:
            if len(varying) > 2:  # the basis is smallest without the axis that has the most powers
                turn = np.argsort(-self._orders[used][:, varying].max(0), kind="stable")
                powers, varying = powers.transpose(0, *turn + 1), [varying[axis] for axis in turn]
                coordinates = [coordinates[axis] for axis in turn]
            values = _sorted(powers, self._orders[:, varying], self._centres[varying], leaf, coordinates)
        errors = self._relative_errors(inputs, leaf, used)
        if self._is_shifted:
            return np.exp(values, out=values), errors * values
        scales = self._scales.take(leaf)
        if not self._is_linear.any():
            values = scales * np.exp(values, out=values)
            return values, errors * abs(values)
        is_linear = self._is_linear.take(leaf)
        values = scales * np.where(is_linear, values, np.exp(values))
        errors = errors * abs(np.where(is_linear, scales, values))
        if any(polynomial and polynomial.precise for polynomial in self.polynomials):
            self._near_zeros(inputs, leaf, values, errors, np.flatnonzero(errors > allowed * abs(values)))
        return values, errors

    def _relative_errors(self, inputs: Sequence[Ball], leaf: Array, used: Array) -> Array:
        """One number for all the points, if that is small."""
        moves = [
            (slopes, moved)
            for slopes, (_, moved) in zip(self._slopes, inputs, strict=True)
            if moved is not None
        ]
        errors = np.where(used, self._errors, np.nan)
        if len(leaf) > _SLICE:
            worst = (errors + sum(slopes * moved.max() for slopes, moved in moves)).max()
            if worst < _SMALL_ERROR and not self._is_linear.any():
                return worst
        errors = errors.take(leaf)
        for slopes, moved in moves:
            errors += slopes.take(leaf) * moved
        return errors

    @cached_property
    def _precise(self) -> tuple[Array, Array, Array]:
        """The leading coefficients and the rest, padded to one shape, and the error that they save."""
        own = [p.precise if p else None for p in self.polynomials]
        saved = [(p.error - p.precise.error) * p.scale if p and p.precise else 0 for p in self.polynomials]
        leading = [_padded([q and getattr(q.leading, part) for q in own]) for part in ("head", "tail")]
        return Extended(*leading), _padded([q and q.rest for q in own]), np.array(saved)

    def _near_zeros(
        self, inputs: Sequence[Ball], leaf: Array, values: Array, errors: Array, points: Array
    ) -> None:
        leading, rest, saved = self._precise
        points = points[saved[leaf[points]] > 0]
        step = max(2 * _BASIS // rest[0].size, 1)
        for some in (points[start : start + step] for start in range(0, len(points), step)):
            own, point = leaf[some], [np.broadcast_to(x, len(leaf))[some] for x, _ in inputs]
            found = _precisely(leading[own], rest[own], self._centres[:, own], self._radii[:, own], point)
            values[some] = found * self._scales[own]
            errors[some] += abs(values[some]) - saved[own]


def _padded(arrays: Sequence[Array | None]) -> Array:
    found = np.zeros((len(arrays), *np.max([own.shape for own in arrays if own is not None], axis=0)))
    for row, own in zip(found, arrays, strict=True):
        if own is not None:
            row[tuple(map(slice, own.shape))] = own
    return found


def at_point(polynomial: Polynomial, box: Sequence[Interval], inputs: Sequence[Ball], allowed: float) -> Ball:
    """The same as a `Patchwork`, for one point."""
    height, moved = polynomial.powers, 0.0
    for axis in reversed(range(len(box))):
        (low, high), (x, error) = box[axis], inputs[axis]
        radius = (high - low) / 2
        height = height @ ((float(x) - (low + radius)) / radius) ** _DEGREES[: height.shape[-1]]
        moved += 0 if error is None else polynomial.slopes[axis] * float(error) / radius
    if polynomial.logarithmic:
        value = np.exp(height) * polynomial.scale
        return value, abs(value) * (polynomial.error + moved)
    value, error = height * polynomial.scale, np.float64((polynomial.error + moved) * polynomial.scale)
    if polynomial.precise and error > allowed * abs(value):
        ends: Array = np.array(box).T[..., None]
        point = [x[None] for x, _ in inputs]
        found = _precisely(
            polynomial.precise.leading[None],
            polynomial.precise.rest[None],
            ends.mean(0),
            (ends[1] - ends[0]) / 2,
            point,
        )
        value = found[0] * polynomial.scale
        error = (polynomial.precise.error + moved) * polynomial.scale + abs(value)
    return value, error


def _precisely(total: Array, rest: Array, centres: Array, radii: Array, point: Sequence[Array]) -> Array:
    """Polynomials in two parts, each at its own point. The points are on the first axis of the parts."""
    for axis in reversed(range(len(point))):
        factor = two_sum(point[axis], -centres[axis]) / radii[axis]
        basis = np.concatenate([extended(np.ones((1, len(factor)))), factor[None]])
        while len(basis) < total.shape[-1]:
            basis = np.concatenate([basis, basis[1:] * basis[-1]])
        total = (total * np.moveaxis(basis[: total.shape[-1]], 0, 1)[:, *(None,) * axis]).sum(-1)
        rest = np.einsum("p...n,pn->p...", rest, np.vander(factor.head, rest.shape[-1], increasing=True))
    return (total + rest).head


def _gathered(rows: Array, centres: Array, leaf: Array, coordinate: Array) -> Array:
    """Horner's rule in one variable, on each point's coefficients."""
    heights, step = np.empty(len(leaf)), 3 * _SLICE
    for start in range(0, len(leaf), step):
        own, total = leaf[start : start + step].astype(np.intp), heights[start : start + step]
        term = centres.take(own)
        x = coordinate[start : start + step] - term
        rows[-1].take(own, mode="wrap", out=total)
        for row in rows[-2::-1]:
            total *= x
            total += row.take(own, mode="wrap", out=term)
    return heights


def _sorted(powers: Array, orders: Array, centres: Array, leaf: Array, coordinates: Sequence[Array]) -> Array:
    """With the points sorted by panel, the sum over all variables but one is a matrix product."""
    order = np.argsort(leaf, kind="stable")
    counts = np.diff(
        np.searchsorted(leaf, np.arange(len(orders), dtype=leaf.dtype), "right", order), prepend=0
    )
    first, *others = places = [x.take(order, mode="wrap") for x in coordinates]
    for x, own in zip(places, centres, strict=True):
        x -= own.repeat(counts)
    panels = np.flatnonzero(counts)
    ends, sizes, heights = np.cumsum(counts[panels]).tolist(), orders[panels].tolist(), np.empty(len(leaf))
    most = orders[panels].max(0).tolist()
    step = min(_SLICE, max(_BASIS // math.prod(most[1:]), 64), len(leaf))
    rows, *tables = (np.empty((depth, step)) for depth in most)
    run = 0
    for start in range(0, len(leaf), step):
        stop = min(start + step, len(leaf))
        last, width = bisect_left(ends, stop), stop - start
        top, *depths = map(max, zip(*sizes[run : last + 1], strict=True))
        basis = _powers_of(others[0][start:stop], tables[0][: depths[0], :width])
        for x, table, depth in zip(others[1:], tables[1:], depths[1:], strict=True):
            basis = (basis[:, None] * _powers_of(x[start:stop], table[:depth, :width])).reshape(-1, width)
        matrices = powers[panels[run : last + 1], :top, *map(slice, depths)].reshape(last + 1 - run, top, -1)
        done, sums = 0, rows[:top, :width]
        for matrix, end in zip(matrices, ends[run : last + 1], strict=True):
            part = slice(done, done := end - start)
            np.matmul(matrix, basis[:, part], out=sums[:, part])
        total, x = sums[-1], first[start:stop]
        for row in sums[-2::-1]:
            total *= x
            total += row
        heights[order[start:stop]] = total
        run = last
    return heights


def _powers_of(x: Array, table: Array) -> Array:
    table[0], table[1:2], done = 1, x, 2
    while done < len(table):
        more = min(done - 1, len(table) - done)
        np.multiply(table[1 : more + 1], table[done - 1], out=table[done : done + more])
        done += more
    return table
