"""Quantities in vectors. The back ends get a scalar twin, in which each product is a name of the point."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import product as combinations
from typing import Any, TypeVar

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Basic, Derivative, Expr, S

from marginalize.derivation.references import exact_value
from marginalize.derivation.solved import Solved, posed
from marginalize.errors import ModelError
from marginalize.symbolic.building import locked, names_in, substitute, symbol
from marginalize.symbolic.conditions import is_positive_semidefinite
from marginalize.symbolic.expressions import is_sequence, items_of
from marginalize.symbolic.laws.arrays import flat, listing
from marginalize.symbolic.laws.parameters import ROUNDING
from marginalize.symbolic.points import Point, by_name, require_names
from marginalize.symbolic.record import Step, Subject
from marginalize.symbolic.vectors.products import ACROSS, ALONG, Listed, Product, Unit, direction
from marginalize.symbolic.vectors.projecting import expressions_in, mapped, projected, scalar_names, squares
from marginalize.symbolic.vectors.shapes import (
    KINDS,
    Ranks,
    Shape,
    conforming,
    directions_in,
    groups_in,
    ranks_in,
    require_lengths,
    without_shapes,
)

T = TypeVar("T")
Entries = NDArray[np.object_]
_EXPRESSIONS = ("problem", "result", "steps", "conditions", "requirements", "provisos", "needs")


@dataclass(frozen=True)
class Twin:
    """A quantity as a function of its products."""

    scalar: Solved
    products: Mapping[str, Product]  # by their names in `scalar`
    ranks: Ranks
    groups: list[tuple[Expr, ...]]  # of factors that have one length
    axes: list[str]  # the directions of a gradient

    def lengths(self, given: Mapping[str, int]) -> dict[str, int]:
        lengths = require_lengths(self.groups, given)
        if not lengths.keys() >= set(self.axes):
            names = ", ".join(sorted(self.ranks.keys() - lengths.keys() - set(self.axes)))
            raise ModelError(f"the length of the gradient is unknown: give a value for one of {names}")
        return lengths

    def with_laws(self) -> Solved:
        """For products that are chosen freely. Those of real vectors meet what the projected laws require."""
        own = self.scalar
        return replace(own, requirements=posed(own.problem, own.subject, own.requirements).requirements)

    def known(self, names: Any) -> Iterator[tuple[str, Product]]:
        """The products that these names determine."""
        return ((name, own) for name, own in self.products.items() if names_in(own) <= set(names))


def uses(solved: Solved) -> list[Basic]:
    """The expressions that show which names are vectors and matrices."""
    return [solved.problem, solved.result, *solved.needs, *(own.holds for own in solved.requirements)]


def twin(solved: Solved) -> Twin | None:
    """None for a quantity in scalars."""
    return solved.memo("twin", lambda: [_twin(solved)])[0]


def _twin(solved: Solved) -> Twin | None:
    if not any(part.has(Shape, Product) for part in uses(solved)):
        return None
    ranks = ranks_in(*uses(solved))
    bare = _changed(replace(solved, requirements=tuple(without_shapes(solved.requirements))), projected)
    parts = expressions_in(tuple(getattr(bare, field) for field in _EXPRESSIONS))
    names = scalar_names(parts, solved.names)
    scalar = _changed(bare, lambda part: part.xreplace(names))
    products = {name.name: own for own, name in names.items() if names_in(own) <= solved.names}
    scalar = replace(
        scalar,
        requirements=(*scalar.requirements, *squares(names)),
        names=solved.names.difference(ranks).union(products),
    )
    return Twin(scalar, products, ranks, groups_in(*uses(solved)), directions_in(solved.names))


def _changed(solved: Solved, change: Callable[[Basic], Basic]) -> Solved:
    return replace(solved, **{field: mapped(getattr(solved, field), change) for field in _EXPRESSIONS})


def visible(names: frozenset[str]) -> frozenset[str]:
    """Without the directions of a gradient, which no point gives."""
    return names.difference(directions_in(names))


def scalar_name(solved: Solved, name: str) -> str:
    if (found := twin(solved)) and name in found.ranks:
        example = "[1, t]" if found.ranks[name] == 1 else f"s*{name}"
        raise ModelError(
            f"{name} is {KINDS[found.ranks[name]]}, but this takes a number: first put something like "
            f"{example} in its place"
        )
    return name


def require_numbers(solved: Solved) -> None:
    """For tables and checks, whose columns each hold one number."""
    if directions_in(solved.names):
        raise ModelError("a gradient has several values: write out the vector first, and take one derivative")
    for name in sorted(solved.inputs):
        scalar_name(solved, name)


def differentiated(solved: Solved, name: str, subject: Subject) -> Solved:
    """The derivative. In a vector it is the gradient, which has one more axis, and in a matrix it has two."""
    if not (found := twin(solved)) or name not in found.ranks:
        return solved.differentiated(name, subject)
    own = {
        old: direction(len(found.axes) + i + 1) for i, old in enumerate((ALONG, ACROSS)[: found.ranks[name]])
    }
    subject = replace(subject, quantity=subject.quantity.replace("derivative", "gradient", 1))
    slope = _changed(solved.differentiated(name, subject), lambda part: part.xreplace(own))
    return replace(
        slope,
        requirements=(*slope.requirements, *conforming(symbol(name), *own.values())),
        names=slope.names | names_in(*own.values()),
    )


def entries_of(name: str, value: Any, rank: int) -> NDArray[Any]:
    """A vector's or a matrix's value as an array, whose last axes are its own."""

    if isinstance(value := listing(value), sympy.MatrixBase):
        value = flat(value) if rank == 1 else value.tolist()
    if hasattr(value, "shape"):
        array = np.asarray(value) if isinstance(value, np.matrix) else np.asanyarray(value)
        array = _from_lists(array.tolist()) if array.dtype == object else array
    else:
        array = _from_lists(value)
    if array.dtype == object and any(isinstance(entry, list) for entry in array.flat):
        raise ModelError(f"the rows of {name} must be equally long")
    if array.ndim < rank or not array.shape[-1] or (rank == 2 and array.shape[-1] != array.shape[-2]):
        wanted = "a list, such as [1, 2]" if rank == 1 else "square, such as [[1, 0], [0, 2]]"
        got = f"has the shape {array.shape}" if array.ndim else f"is {str(value)[:40]!r}"
        raise ModelError(f"{name} is {KINDS[rank]}, so its value must be {wanted}, but it {got}")
    return array


def _from_lists(value: Any) -> NDArray[Any]:
    """NumPy gives mixed entries one type, which can round an integer or make a float text."""

    def nested(part: Any) -> Any:
        return [nested(own) for own in items_of(part)] if is_sequence(part) else part

    with suppress(ValueError):
        if (array := np.asarray(value)).dtype.kind in "bif" and not np.any(abs(array * 1.0) >= 2**53):
            return array
    return np.array(nested(value), dtype=object)


def exact_entries(name: str, array: NDArray[Any]) -> Entries:
    try:
        return np.asarray(np.frompyfunc(exact_value, 1, 1)(array))
    except ModelError as error:
        raise ModelError(f"the value of {name}: {error}") from None


def covariance_matrix(name: str, given: NDArray[Any]) -> Entries:
    """The exact entries, once checked. Floats may miss symmetry by rounding; then the upper half counts."""
    matrix = exact_entries(name, given)
    for i, j in zip(*np.nonzero(np.tril(matrix != matrix.T)), strict=True):
        is_rounded = all(isinstance(x, float | np.floating) for x in (given[i, j], given[j, i]))
        if not is_rounded or (matrix[i, j] - matrix[j, i]) ** 2 > ROUNDING**2 * matrix[i, i] * matrix[j, j]:
            raise ModelError(
                f"{name} is not symmetric: row {i + 1}, column {j + 1} is {given[i, j]}, "
                f"but row {j + 1}, column {i + 1} is {given[j, i]}"
            )
        matrix[i, j] = matrix[j, i]
    if _is_rational(matrix) and not _is_definite(matrix):
        raise ModelError(f"{name} must be positive semidefinite, as it is a covariance matrix")
    return matrix


def _is_definite(matrix: Entries) -> bool:
    """Exact elimination is slow on a large matrix, and most have a factor that shows it at once."""
    try:
        factor = np.linalg.cholesky(matrix.astype(float) - 2.0**-30 * np.diag(np.diag(matrix).astype(float)))
        root = np.asarray(np.frompyfunc(Fraction, 1, 1)(factor))
        rest = matrix - root @ root.T
        # What the factor leaves is diagonally dominant.
        if np.all(2 * np.diag(rest) >= abs(rest).sum(1)):
            return True
    except (np.linalg.LinAlgError, OverflowError, ValueError):
        pass
    return is_positive_semidefinite(matrix.tolist())


def _is_rational(array: Entries) -> bool:
    return all(isinstance(entry, Fraction) for entry in array.flat)


def exact_product(product: Product, arrays: Mapping[str, Entries]) -> Fraction:
    left, right = product.ends
    if product.matrix is None:
        vector = arrays[left.name]
    else:
        matrix = arrays[product.matrix.name]
        vector = matrix[left.index - 1] if isinstance(left, Unit) else arrays[left.name] @ matrix
    return Fraction(vector[right.index - 1] if isinstance(right, Unit) else vector @ arrays[right.name])


def _listed(array: Entries) -> Expr:
    return Listed(*map(_listed, array)) if isinstance(array, np.ndarray) else S(array)


@dataclass(frozen=True)
class _Point:
    """One point, read: the scalars as they were given, and the arrays both as given and exactly."""

    scalars: dict[str, Any]
    given: dict[str, NDArray[Any]]
    exact: dict[str, Entries]
    lengths: dict[str, int]

    @classmethod
    def read(cls, solved: Solved, found: Twin, at: Point | None) -> "_Point":
        values = by_name(at, visible(solved.names))
        require_names(values, visible(solved.inputs))
        given = {n: entries_of(n, values.pop(n), rank) for n, rank in found.ranks.items() if n in values}
        for name, array in given.items():
            if array.ndim > found.ranks[name]:
                raise ModelError(
                    f"{name} is {KINDS[found.ranks[name]]}, but its value has the shape {array.shape}: "
                    "evaluate takes many points"
                )
        lengths = found.lengths({name: len(array) for name, array in sorted(given.items())})
        exact = {
            n: (covariance_matrix if own.ndim > 1 else exact_entries)(n, own) for n, own in given.items()
        }
        return cls(values, given, exact, lengths)


def at_point(solved: Solved, at: Point | None, compute: Callable[[Solved, Point | None], T]) -> Any:
    """What `compute` makes of a quantity in scalars at a point. For a gradient it is a tuple, by entry."""
    if not (found := twin(solved)):
        return compute(solved, at)
    point = _Point.read(solved, found, at)
    if irrational := {name: own for name, own in point.exact.items() if not _is_rational(own)}:
        solved = solved.substituted({name: locked(_listed)(own) for name, own in irrational.items()})
        rest = {name: own for name, own in point.given.items() if name not in irrational}
        return at_point(solved, {**point.scalars, **rest}, compute)

    def along(axes: list[str], arrays: Mapping[str, Entries]) -> Any:
        if axes:
            units = np.identity(point.lengths[axes[0]], dtype=object)
            return tuple(along(axes[1:], {**arrays, axes[0]: unit}) for unit in units)
        values: dict[str, Any] = {name: exact_product(own, arrays) for name, own in found.known(arrays)}
        for name, own in found.known(point.given):
            if own.is_entry and own.matrix is None:
                values[name] = point.given[own.args[0].name][own.args[1].index - 1]
        return compute(found.scalar, {**point.scalars, **values})

    return along(found.axes, point.exact)


@locked
def with_numbers(solved: Solved, at: Point | None) -> tuple[Solved, Point | None]:
    """For `verify`: the steps with the entries in place, so that the projections are checked too.

    A gradient's steps are checked along one direction that mixes all the axes.
    """
    if not (found := twin(solved)):
        return solved, at
    point = _Point.read(solved, found, at)
    values = {name: _listed(array) for name, array in point.exact.items()}
    for k, axis in enumerate(found.axes, 1):
        values[axis] = Listed(*(S.One / (k + i) for i in range(point.lengths[axis])))
    steps = []
    width = symbol("`along")

    def numeric(part: Basic) -> Basic:
        return projected(substitute(part, values))

    for step in solved.steps:
        require_names(values, names_in(step.before).intersection(found.ranks))
        if isinstance(step.before, Derivative) and (by := step.before.variables[0].name) in found.ranks:
            own = directions_in(names_in(step.after) - names_in(step.before)) or found.axes
            moved = {by: _moved(values[by], [values[name] for name in own], width)}
            step = replace(step, before=Derivative(substitute(step.before.expr, moved), width))
        steps.append(_numeric_step(step, numeric))
    scalar = solved.substituted(values)
    return replace(scalar, steps=tuple(steps), names=scalar.names | {width.name}), {**point.scalars, width: 0}


def _numeric_step(step: Step, numeric: Callable[[Basic], Basic]) -> Step:
    return replace(mapped(replace(step, result=S.Zero, definitions=()), numeric), result=step.result)


def _moved(value: Expr, directions: list[Expr], width: Expr) -> Expr:
    u, w = directions[0].args, directions[-1].args
    if not value.is_matrix:
        return Listed(*(x + width * d for x, d in zip(value.args, u, strict=True)))
    rows = [list(row.args) for row in value.args]
    for i, j in combinations(range(len(rows)), repeat=2):
        rows[i][j] += width * (u[i] * w[j] + u[j] * w[i]) / 2
    return Listed(*(Listed(*row) for row in rows))
