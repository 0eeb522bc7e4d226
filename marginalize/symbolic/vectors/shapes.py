"""Which names are vectors and matrices, and the requirements that they fit together.

The requirements travel with a quantity, so they still tell of a vector that has cancelled from its formula.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import sympy
from sympy import Basic, Expr, S, Symbol, Tuple
from sympy.logic.boolalg import Boolean

from marginalize.errors import ModelError
from marginalize.symbolic.conditions import Condition, PositiveSemidefinite
from marginalize.symbolic.vectors.products import Listed, Product, Unit, is_direction, summands

Ranks = Mapping[str, int]  # 1 for a vector and 2 for a matrix
KINDS = ("a number", "a vector", "a matrix")


class Shape(Boolean):
    """A statement about vectors and matrices, which is decided before a back end sees the point."""


class SameLength(Shape):
    """The vectors and the matrices have one length. A `Unit` stands for a length that is known."""

    def __new__(cls, *parts: Expr) -> Boolean:
        arrays = (own for part in parts if not part.is_number for _, own in summands(part))
        members = {Unit(1, len(own.args)) if isinstance(own, Listed) else own for own in arrays}
        lengths = {own.length for own in members if isinstance(own, Unit) and own.length}
        names = sorted((own for own in members if isinstance(own, Symbol)), key=str)
        if len(lengths) > 1 or not names:
            return S(len(lengths) <= 1)
        return super().__new__(cls, *names, *(Unit(1, length) for length in lengths))

    def _sympystr(self, printer: Any) -> str:
        return " = ".join(str(a.length) if isinstance(a, Unit) else f"length({a})" for a in self.args)


class IsCovariance(Shape):
    """Each matrix is symmetric and positive semidefinite. In a sum, so is each term."""

    def __new__(cls, *matrices: Expr) -> Boolean:
        terms = [term for own in matrices if not own.is_number for term in summands(own, "matrix")]
        listed = (
            Tuple(*(Tuple(*row.args) for row in own.args)) for _, own in terms if isinstance(own, Listed)
        )
        names = sorted({own for _, own in terms if own.is_Symbol}, key=str)
        named = super().__new__(cls, *names) if names else True
        return sympy.And(*(scale >= 0 for scale, _ in terms), *map(PositiveSemidefinite, listed), named)

    def _sympystr(self, printer: Any) -> str:
        return " & ".join(f"{name} is a covariance matrix" for name in self.args)


def conforming(*parts: Expr) -> Iterator[Condition]:
    """The requirement that these have one length."""
    if (holds := SameLength(*parts)) is not S.true:
        names = " and ".join(own.name for own in holds.args if isinstance(own, Symbol))
        yield Condition(holds, f"the length of {names or 'the vectors'} must be the same everywhere")


def covariance(matrix: Expr) -> Condition:
    name = "the matrix" if isinstance(matrix, Listed) else matrix
    return Condition(IsCovariance(matrix), f"{name} must be positive semidefinite")


def without_shapes(requirements: Iterable[Condition]) -> Iterator[Condition]:
    """The requirements on numbers."""
    for own in requirements:
        if not own.holds.has(Shape):
            yield own
        elif (holds := own.holds.xreplace(dict.fromkeys(own.holds.atoms(Shape), S.true))) is not S.true:
            yield Condition(holds, own.reason, own.existence)


def ranks_in(*parts: Basic) -> dict[str, int]:
    """The vectors and the matrices. A name that is used in two ways is an error."""
    found: dict[str, int] = {}
    sized: set[str] = set()
    seen, stack = set(), list(parts)

    def note(part: Basic, rank: int) -> None:
        for name in (own.name for own in part.free_symbols):
            if found.setdefault(name, rank) != rank:
                low, high = sorted((rank, found[name]))
                raise ModelError(f"{name} is used both as {KINDS[high]} and as {KINDS[low]}{_HINTS[low]}")

    while stack:
        if (node := stack.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node, Symbol):
            note(node, 0)
        elif isinstance(node, Listed):
            raise ModelError(f"expected a number or an expression, got {str(node)[:60]}")
        elif isinstance(node, SameLength):
            sized.update(own.name for own in node.free_symbols)
        elif isinstance(node, IsCovariance):
            note(node, 2)
        elif isinstance(node, Product):
            for i, factor in enumerate(node.args):
                note(factor, 2 if 0 < i < len(node.args) - 1 else 1)
        elif hasattr(node, "ranked_parts"):
            for part, rank in node.ranked_parts:
                for scale, own in summands(part) if rank and not part.is_number else [(part, S.Zero)]:
                    if isinstance(own, Listed):
                        stack.extend(x for row in own.args for x in (row.args if own.is_matrix else [row]))
                    else:
                        note(own, rank)
                    stack.append(scale)
        else:
            stack.extend(node.args)
    for name in sorted(sized):
        note(Symbol(name), found.get(name) or 1)
    return {name: rank for name, rank in found.items() if rank}


_HINTS = (": a vector stands only in a product, such as x'beta or z'G z", ": a quadratic form is z'G z")


def require_lengths(groups: Iterable[Sequence[Expr]], lengths: Mapping[str, int]) -> dict[str, int]:
    """Check each group of factors that share a length, and give the lengths that follow for other names."""
    known = {name: (length, f"{name} has {length}") for name, length in lengths.items()}
    groups, size = list(groups), -1
    while size < len(known):
        size = len(known)
        for group in groups:
            names = [own.name for own in group if isinstance(own, Symbol)]
            units = [own for own in group if isinstance(own, Unit)]
            found = [known[name] for name in names if name in known]
            found += [(own.length, f"the model has {own.length}") for own in units if own.length]
            if not found:
                continue
            if other := next((own for own in found if own[0] != found[0][0]), None):
                raise ModelError(f"the lengths must be equal, but {found[0][1]} and {other[1]}")
            if beyond := next((own.index for own in units if own.index > found[0][0]), None):
                raise ModelError(f"there is no entry {beyond}: {found[0][1]}")
            known.update((name, found[0]) for name in names if name not in known)
    return {name: length for name, (length, _) in known.items()}


def groups_in(*parts: Basic) -> list[tuple[Expr, ...]]:
    """What `require_lengths` takes."""
    return sorted({own.args for part in parts for own in part.atoms(Product, SameLength)}, key=str)


def directions_in(names: Collection[str]) -> list[str]:
    """The directions, in the order of their axes."""
    return sorted(filter(is_direction, names), key=lambda name: int(name[1:]))
