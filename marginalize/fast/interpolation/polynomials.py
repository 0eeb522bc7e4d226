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
_BASIS = 2**16  # values in the basis of a slice
_NONE = Polynomial(np.zeros(1), math.nan, True, math.nan, (), None)
_DEGREES = np.arange(32.0)


class Patchwork:
    """The polynomials of some panels, which may be None, on their `boxes`."""

    def __init__(self, polynomials: Sequence[Polynomial | None], boxes: Array) -> None:
        self.polynomials, self._boxes = polynomials, boxes
        own, dimensions = [polynomial or _NONE for polynomial in polynomials], boxes.shape[1]
        self._centres, self._radii = boxes.mean(2).T.copy(), (np.diff(boxes)[..., 0] / 2).T.copy()
        self._scales, self._errors = np.array([(p.scale, p.error) for p in own]).T.copy()
        self._is_linear = np.array([not p.logarithmic for p in own])
        self._slopes = np.array([p.slopes or (0,) * dimensions for p in own]).T / self._radii
        self._orders = np.array([p.powers.shape if p.slopes else (1,) * dimensions for p in own])

    @cached_property
    def _powers(self) -> Array:
        """The coefficients, padded to one shape, in the distances from the centres."""
        found = np.zeros((len(self._orders), *self._orders.max(0)))
        for row, polynomial in zip(found, self.polynomials, strict=True):
            if polynomial:
                row[tuple(map(slice, polynomial.powers.shape))] = polynomial.powers
        for axis, radii in enumerate(self._radii, 1):
            scaled = np.moveaxis(found, axis, -1)
            scaled /= radii.reshape(-1, *(1,) * (found.ndim - 1)) ** _DEGREES[: scaled.shape[-1]]
        return found

    def __call__(self, inputs: Sequence[Ball], leaf: Array, counts: Array, allowed: float) -> Ball:
        """Values and errors, NaN in the panels whose count is zero.

        A point whose relative error passes `allowed` units is taken in double-double, if its panel has that.
        """
        used, index = np.flatnonzero(counts), leaf.astype(np.intp)
        if not len(used):
            return np.full(len(leaf), np.nan), np.full(len(leaf), np.nan)
        powers, varying = self._powers, [axis for axis, (x, _) in enumerate(inputs) if x.ndim]
        for axis in reversed(range(len(inputs))):
            if axis not in varying:
                basis = (inputs[axis][0] - self._centres[axis, :, None]) ** _DEGREES[: powers.shape[axis + 1]]
                powers = np.einsum("l...n,ln->l...", np.moveaxis(powers, axis + 1, -1), basis)
        places = [inputs[axis][0] - self._centres[axis].take(index) for axis in varying]
        if len(varying) == 1:
            values = _gathered(powers[:, : self._orders[used, varying[0]].max()].T.copy(), index, places[0])
        else:
            values = _sorted(powers, self._orders[:, varying], leaf, places)
        errors = np.where(counts > 0, self._errors, np.nan)
        for slopes, (_, moved) in zip(self._slopes, inputs, strict=True):
            errors = errors + slopes * moved if moved is not None and not moved.ndim else errors
        errors, scales = errors.take(index), self._scales.take(index)
        for slopes, (_, moved) in zip(self._slopes, inputs, strict=True):
            if moved is not None and moved.ndim:
                errors += slopes.take(index) * moved
        if not self._is_linear[used].any():
            np.exp(values, out=values)
            values *= scales
            errors *= abs(values)
            return values, errors
        is_linear = self._is_linear.take(index)
        values = scales * np.where(is_linear, values, np.exp(values))
        errors *= abs(np.where(is_linear, scales, values))
        if any(polynomial and polynomial.precise for polynomial in self.polynomials):
            self._near_zeros(inputs, index, values, errors, np.flatnonzero(errors > allowed * abs(values)))
        return values, errors

    def _near_zeros(
        self, inputs: Sequence[Ball], leaf: Array, values: Array, errors: Array, points: Array
    ) -> None:
        own = {
            index: p
            for index in np.unique(leaf[points]).tolist()
            if (p := self.polynomials[index]) and p.precise
        }
        for index, polynomial in own.items():
            assert polynomial.precise
            members = points[leaf[points] == index]
            step = max(_BASIS // polynomial.precise[0].size, 1)
            for some in (members[start : start + step] for start in range(0, len(members), step)):
                point = [np.broadcast_to(x, len(leaf))[some] for x, _ in inputs]
                values[some] = _precisely(polynomial, self._boxes[index], point)
                errors[some] -= (polynomial.error - polynomial.precise[1]) * polynomial.scale - abs(
                    values[some]
                )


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
        value = _precisely(polynomial, box, [x[None] for x, _ in inputs])[0]
        error = (polynomial.precise[1] + moved) * polynomial.scale + abs(value)
    return value, error


def _precisely(polynomial: Polynomial, box: Sequence[Interval], point: Sequence[Array]) -> Array:
    assert polynomial.precise
    total: Extended = polynomial.precise[0][..., None]
    for (low, high), x in reversed(list(zip(box, point, strict=True))):
        factor = two_sum(x, -(low + high) / 2) / ((high - low) / 2)
        basis = np.concatenate([extended(np.ones((1, len(x)))), factor[None]])
        while len(basis) < total.shape[-2]:
            basis = np.concatenate([basis, basis[1:] * basis[-1]])
        total = (total * basis[: total.shape[-2]]).sum(-2)
    return total.head * polynomial.scale


def _gathered(rows: Array, leaf: Array, x: Array) -> Array:
    """Horner's rule in one variable, on each point's coefficients."""
    total, term = rows[-1].take(leaf), np.empty(len(x))
    for row in rows[-2::-1]:
        total *= x
        total += row.take(leaf, mode="wrap", out=term)
    return total


def _sorted(powers: Array, orders: Array, leaf: Array, places: Sequence[Array]) -> Array:
    """With the points sorted by panel, the sum over all variables but one is a matrix product."""
    order = np.argsort(leaf, kind="stable")
    first, *others = (x.take(order) for x in places)
    counts = np.bincount(leaf)
    panels = np.flatnonzero(counts)
    ends, heights = np.cumsum(counts[panels]).tolist(), np.empty(len(leaf))
    step = min(_SLICE, max(_BASIS // math.prod(orders[panels, 1:].max(0).tolist()), 64), len(leaf))
    rows = np.empty((orders[:, 0].max(), step))
    tables = [np.ones((depth, step)) for depth in orders[:, 1:].max(0)]
    run = 0
    for start in range(0, len(leaf), step):
        stop = min(start + step, len(leaf))
        last, width = bisect_left(ends, stop), stop - start
        top, *depths = orders[panels[run : last + 1]].max(0).tolist()
        basis = _powers_of(others[0][start:stop], tables[0][: depths[0], :width])
        for x, table, depth in zip(others[1:], tables[1:], depths[1:], strict=True):
            basis = (basis[:, None] * _powers_of(x[start:stop], table[:depth, :width])).reshape(-1, width)
        matrices = powers[panels[run : last + 1], :top, *map(slice, depths)].reshape(last + 1 - run, top, -1)
        done = 0
        for matrix, end in zip(matrices, ends[run : last + 1], strict=True):
            part = slice(done, done := min(end - start, width))
            np.matmul(matrix, basis[:, part], out=rows[:top, part])
        total, x = rows[top - 1, :width], first[start:stop]
        for row in rows[: top - 1, :width][::-1]:
            total *= x
            total += row
        heights[order[start:stop]] = total
        run = last
    return heights


def _powers_of(x: Array, table: Array) -> Array:
    """Fill the rows after the first, which holds ones."""
    done = 1
    while done < len(table):
        more = min(done, len(table) - done)
        np.multiply(table[:more], x, out=table[done : done + more])
        done, x = done + more, x * x
    return table
