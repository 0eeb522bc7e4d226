"""A quantity in vectors on arrays. The last axis of a vector's array is its own, and the others broadcast."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marginalize.derivation import arrays
from marginalize.derivation.solved import Solved
from marginalize.derivation.vectors import (
    Entries,
    Twin,
    covariance_matrix,
    entries_of,
    exact_entries,
    exact_product,
    visible,
)
from marginalize.errors import ModelError
from marginalize.fast.inner_products import Split, applied, clearly_definite, inner, rounded
from marginalize.symbolic.laws.parameters import ROUNDING
from marginalize.symbolic.numbers import Floats
from marginalize.symbolic.points import Point, by_name, require_names
from marginalize.symbolic.vectors.products import Product, Unit, is_direction

Index = tuple[int, ...]
_TINY = 5e-324


@dataclass(frozen=True)
class _Array:
    """The values of a vector or a matrix at every point."""

    name: str
    rank: int
    given: NDArray[Any]  # as doubles, unless some entry is no double
    doubles: Floats

    @classmethod
    def read(cls, name: str, value: Any, rank: int, axes: int) -> "_Array":
        """It gets an axis of length one for each of a gradient's `axes`."""
        given = entries_of(name, value, rank)
        doubles = arrays.doubles(name, given)
        exact = arrays.as_given(given, doubles)
        if exact is not None and not all(
            isinstance(x, Fraction) for x in exact_entries(name, exact[np.isfinite(doubles)])
        ):
            raise ModelError(f"the entries of {name} must be rational numbers here: put others in with subs")
        if np.isinf(doubles).any():
            raise ModelError(f"the entries of {name} must be finite")
        spread = (..., *[None] * axes, *[slice(None)] * rank)
        own = cls(name, rank, (doubles if exact is None else exact)[spread], doubles[spread])
        return own if rank == 1 else own._as_covariance()

    @property
    def batch(self) -> Index:
        return self.doubles.shape[: -self.rank]

    @cached_property
    def missing(self) -> NDArray[np.bool_]:
        if not (marks := np.isnan(self.doubles)).any():
            return np.zeros(self.batch, bool)
        return np.asarray(marks.any(tuple(range(-self.rank, 0))))

    @cached_property
    def split(self) -> Split:
        if self.given.dtype != object:
            return Split(self.doubles)
        known, low = ~np.isnan(self.doubles), np.zeros(self.doubles.shape)
        exact = exact_entries(self.name, self.given[known])
        low[known] = [_double(x - Fraction(high)) for x, high in zip(exact, self.doubles[known], strict=True)]
        return Split(self.doubles, low, np.where(low == 0, 0, 2.0**-52 * abs(low) + _TINY))

    def exactly(self, index: Index) -> Entries:
        return exact_entries(self.name, self.given[_within(index, self.batch)])

    def _as_covariance(self) -> "_Array":
        """Most are plainly covariance matrices. The others are decided exactly."""
        flipped, variances = self.doubles.swapaxes(-1, -2), np.diagonal(self.doubles, axis1=-2, axis2=-1)
        sizes = np.sqrt(abs(variances))
        near = abs(self.doubles - flipped) <= float(ROUNDING) / 2 * sizes[..., None] * sizes[..., None, :]
        upper = np.triu(np.ones(self.doubles.shape[-2:], bool))
        given, doubles = (np.where(upper, own, own.swapaxes(-1, -2)) for own in (self.given, self.doubles))
        is_plain = near.all((-1, -2)) & clearly_definite(doubles) & (self.given.dtype != object)
        doubtful = self.given[~(is_plain | self.missing)]
        for matrix in doubtful if doubtful.dtype == object else np.unique(doubtful, axis=0):
            covariance_matrix(self.name, matrix)
        doubles[self.missing] = np.nan
        return _Array(self.name, self.rank, given, doubles)


def _within(index: Index, shape: Index) -> Index:
    """The place, in an array of that shape, that broadcasts to the index."""
    return tuple(min(i, size - 1) for i, size in zip(index[len(index) - len(shape) :], shape, strict=True))


def _double(number: Fraction) -> float:
    """The nearest double, which is zero only for zero."""
    try:
        return float(number) or _TINY * ((number > 0) - (number < 0))
    except OverflowError:
        return np.inf if number > 0 else -np.inf


def evaluate(solved: Solved, found: Twin, at: Point | None, log: bool, rtol: float) -> Any:
    values, count = by_name(at, visible(solved.names)), len(found.axes)
    require_names(values, visible(solved.inputs))
    own = {n: _Array.read(n, values.pop(n), rank, count) for n, rank in found.ranks.items() if n in values}
    lengths = found.lengths({name: array.doubles.shape[-1] for name, array in sorted(own.items())})
    shapes = {name: array.batch[: len(array.batch) - count] for name, array in own.items()}
    shapes |= {name: arrays.doubles(name, value).shape for name, value in values.items()}
    try:
        shape = (*np.broadcast_shapes(*shapes.values()), *(lengths[axis] for axis in found.axes))
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ModelError(f"the shapes of the points do not broadcast together: {listed}") from None
    values = {name: np.asanyarray(v)[(..., *[None] * count)] if count else v for name, v in values.items()}
    missing = np.zeros(shape, bool)
    for array in own.values():
        missing |= array.missing
    for k, axis in enumerate(found.axes, 1):
        units = np.identity(lengths[axis])[(slice(None), *[None] * (count - k))]
        own[axis] = _Array(axis, 1, units, units)
    products, inexact = dict(found.known(own)), dict[str, Floats]()
    for name, product in products.items():
        if product.is_entry:
            place: Any = (..., *(end.index - 1 for end in product.ends if isinstance(end, Unit)))
            values[name] = own[min(own.keys() & map(str, product.args))].given[place]
        else:
            inexact[name] = _product(product, own)

    def exactly(index: Index) -> dict[str, Fraction]:
        entries = {name: array.exactly(index) for name, array in own.items()}
        return {name: exact_product(products[name], entries) for name in inexact}

    return arrays.evaluate_rounded(found.scalar, values, inexact, exactly, missing, log, rtol)[()]


def _product(product: Product, own: Mapping[str, _Array]) -> Floats:
    """The nearest doubles, or nearly so. The few that doubles leave in doubt are computed exactly."""
    used = {name: own[name] for name in sorted(own.keys() & map(str, product.args))}
    (left, right), matrix = product.ends, product.matrix
    vector = own[left.name].split if matrix is None else applied(own[matrix.name].split, own[left.name].split)
    if isinstance(right, Unit):
        found = vector.rearranged(lambda x: x[..., right.index - 1])
    elif is_direction(right.name) and not is_direction(left.name):
        # Along an axis the product is an entry, so the work stays linear in the length.
        axis = -own[right.name].doubles.ndim
        found = vector.rearranged(lambda x: x.swapaxes(-1, axis)[..., 0])
    else:
        found = inner(vector, own[right.name].split)
    values, doubtful = rounded(found)
    if doubtful.any():
        values, seen = np.array(values), dict[Any, float]()
        for array in used.values():
            doubtful = doubtful & ~array.missing
        for index in map(tuple, np.argwhere(doubtful)):
            key = tuple(tuple(array.given[_within(index, array.batch)].flat) for array in used.values())
            if key not in seen:
                seen[key] = _double(exact_product(product, {n: a.exactly(index) for n, a in used.items()}))
            values[index] = seen[key]
    return values
