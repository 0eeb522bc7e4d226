"""Inner products x'beta and quadratic forms z'G z, as real scalars.

A vector or a matrix is a plain symbol, known by where it stands, so substitution renames it like any other.
A product is linear in each factor, and multiplies out sums and lists at once. What is left holds no scalar.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any

import sympy
from sympy import Add, Basic, Expr, Mul, S, Symbol
from sympy.core.alphabets import greeks

from marginalize.errors import ModelError
from marginalize.symbolic.building import symbol

# A gradient is the derivative along a direction, taken along each axis in turn. These two stand for the
# directions of the derivative being taken; `direction` numbers them once it is done.
ALONG, ACROSS = symbol("∂a"), symbol("∂b")


def direction(axis: int) -> Symbol:
    """The direction that belongs to an axis of a gradient, counting from 1."""
    return symbol(f"∂{axis}")


def is_direction(name: str) -> bool:
    return name.startswith("∂") and name[1:].isdecimal()


def entry_name(name: str, *indices: int) -> str:
    return f"{name}[{', '.join(map(str, indices))}]"


class Listed(Expr):
    """A vector by its entries, or a matrix by its rows. It is the value of a name, and no number itself."""

    is_commutative = True
    is_number = False

    @classmethod
    def of_entries(cls, name: str, length: int) -> "Listed":
        """The vector whose entries are the scalars name[1], name[2] and so on."""
        return cls(*(symbol(entry_name(name, i + 1)) for i in range(length)))

    @property
    def is_matrix(self) -> bool:
        return isinstance(self.args[0], Listed)

    def _sympystr(self, printer: Any) -> str:
        return f"[{', '.join(map(printer._print, self.args))}]"


class Unit(Expr):
    """The unit vector that picks entry `index`, counting from 1, out of `length`, which is 0 if unknown."""

    is_commutative = True
    is_number = False

    def __new__(cls, index: int, length: int = 0) -> "Unit":
        return super().__new__(cls, S(index), S(length))

    @property
    def index(self) -> int:
        return int(self.args[0])

    @property
    def length(self) -> int:
        return int(self.args[1])


class Product(Expr):
    """left'right, or left'matrix right. The matrix is a covariance matrix, or a number for the identity."""

    is_commutative = True
    is_real = True
    is_number = False

    def __new__(cls, left: Expr, *others: Expr) -> Expr:
        *middle, right = others
        matrix = middle[0] if middle else S.One
        if isinstance(matrix, Listed):
            if not matrix.is_matrix or len(matrix.args) != len(matrix.args[0].args):
                raise ModelError(f"expected a square matrix, got {str(matrix)[:60]}")
            if any(
                row.args[j] != matrix.args[j].args[i] for i, row in enumerate(matrix.args) for j in range(i)
            ):
                raise ModelError(f"the matrix {str(matrix)[:60]} is not symmetric")
            lefts, rights = (_entries(side, len(matrix.args)) for side in (left, right))
            rows = zip(lefts, matrix.args, strict=True)
            return Add(*(a * x * b for a, row in rows for x, b in zip(row.args, rights, strict=True)))
        if matrix.is_number and (listed := next((s for s in (left, right) if isinstance(s, Listed)), None)):
            lefts, rights = (_entries(side, len(listed.args)) for side in (left, right))
            return matrix * Add(*(a * b for a, b in zip(lefts, rights, strict=True)))
        if not (matrix.is_number or matrix.is_Symbol):
            return Add(*(scale * cls(left, own, right) for scale, own in summands(matrix, "matrix")))
        scale, name = (matrix, None) if matrix.is_number else (S.One, matrix)
        pairs = product(_terms(left), _terms(right))
        return Add(*(a * scale * b * cls._of_names(u, name, w) for (a, u), (b, w) in pairs))

    @classmethod
    def _of_names(cls, left: Expr, matrix: Symbol | None, right: Expr) -> Expr:
        if isinstance(left, Unit) and isinstance(right, Unit):
            _require_length(left, right.length)
            _require_length(right, left.length)
            if matrix is None:
                return S(int(left.index == right.index))
        left, right = sorted((left, right), key=_place)
        return Expr.__new__(cls, left, *([] if matrix is None else [matrix]), right)

    @property
    def ends(self) -> tuple[Expr, Expr]:
        """The two vectors, each a symbol or a `Unit`."""
        return self.args[0], self.args[-1]

    @property
    def matrix(self) -> Symbol | None:
        return self.args[1] if len(self.args) == 3 else None

    @property
    def is_entry(self) -> bool:
        """Whether it is x[2] or G[1, 2], which takes no arithmetic."""
        return sum(isinstance(arg, Symbol) for arg in self.args) == 1

    def _eval_is_extended_negative(self) -> bool | None:
        return False if self.args[0] == self.args[-1] else None

    def _eval_derivative(self, by: Symbol) -> Expr:
        """Along `ALONG`, or for a matrix along the symmetric part of ALONG ACROSS'."""
        left, right = self.ends
        if by == self.matrix:
            pairs = (ALONG, ACROSS), (ACROSS, ALONG)
            return Add(*(Product(left, u) * Product(right, w) for u, w in pairs)) / 2
        moved = ([*self.args[:i], ALONG, *self.args[i + 1 :]] for i, arg in enumerate(self.args) if arg == by)
        return Add(*(Product(*factors) for factors in moved))

    def written(
        self,
        name: Callable[[Symbol], str] = lambda own: own.name,
        entry: Callable[..., str] = entry_name,
        transposed: Callable[[str], str] = "{}'".format,
    ) -> str:
        """The product in some notation. A direction is left out, so that a gradient reads as a vector."""
        left, right = self.ends
        middle = [] if self.matrix is None else [name(self.matrix)]
        if isinstance(left, Unit) and isinstance(right, Unit):
            return entry(*middle, left.index, right.index)
        if isinstance(right, Unit):
            if _is_axis(left) and not middle:
                return entry("e", right.index)
            vector = " ".join([*middle, *([] if _is_axis(left) else [name(left)])])
            return entry(f"({vector})" if middle else vector, right.index)
        if _is_axis(left):
            return "".join(middle) or "I"
        if not _is_axis(right):
            return transposed(name(left)) + " ".join([*middle, name(right)])
        if right == direction(2):
            return transposed(name(left)) + "".join(middle)
        return " ".join([*middle, name(left)])

    def _sympystr(self, printer: Any) -> str:
        # SymPy's printer takes this for a function, so under a power it would have no brackets.
        text = self.written(printer._print)
        return text if any(isinstance(end, Unit) for end in self.ends) else f"({text})"

    def _latex(self, printer: Any) -> str:
        def entry(name: str, *indices: int) -> str:
            return f"{{{name}}}_{{{','.join(map(str, indices))}}}"

        return rf"\left({self.written(printer._print, entry, '{{{}}}^{{T}} '.format)}\right)"


def _is_axis(end: Expr) -> bool:
    return isinstance(end, Symbol) and is_direction(end.name)


def _place(end: Expr) -> tuple[Any, ...]:
    """The order of print: x'beta, z'b, z_j'G z_k. Directions come after names, and units last."""
    if isinstance(end, Unit):
        return 3, end.index, end.length
    is_greek = not end.name.isascii() or end.name.lower().startswith(tuple(greeks))
    return 2 if end.name[0] == "∂" else int(is_greek), -ord(end.name[0]), end.name


def summands(value: Expr, kind: str = "vector") -> Iterator[tuple[Expr, Expr]]:
    """A vector or a matrix as scalar multiples of names and lists. In tau*A the capital is the array."""
    for term in Add.make_args(value) if value != 0 else ():
        factors = Mul.make_args(term)
        arrays = [own for own in factors if isinstance(own, Listed | Unit)]
        arrays = arrays or [own for own in factors if own.is_Symbol]
        if arrays[1:] and arrays[0].is_Symbol:
            arrays = [own for own in arrays if own.name[0].isupper()]
        if len(arrays) != 1:
            raise ModelError(
                f"expected a {kind}, got {str(value)[:60]}: give its name or its entries, or a sum of "
                "multiples of names in which only the array has a capital, like tau*A"
            )
        yield Mul(*(own for own in factors if own != arrays[0])), arrays[0]


def _terms(vector: Expr) -> Iterator[tuple[Expr, Expr]]:
    """As multiples of names and units."""
    for scale, own in summands(vector):
        if not isinstance(own, Listed):
            yield scale, own
        elif own.is_matrix:
            raise ModelError(f"expected a vector, got the matrix {str(own)[:60]}")
        else:
            yield from ((scale * x, Unit(i, len(own.args))) for i, x in enumerate(own.args, 1) if x != 0)


def _entries(vector: Expr, length: int) -> Iterable[Expr]:
    if isinstance(vector, Listed) and not vector.is_matrix:
        _require_length(Unit(1, len(vector.args)), length)
        return vector.args
    return [Product(vector, Unit(i + 1, length)) for i in range(length)]


def _require_length(unit: Unit, length: int) -> None:
    if length and unit.length not in (0, length):
        raise ModelError(f"the lengths in a product differ: {unit.length} and {length}")
    if 0 < length < unit.index:
        raise ModelError(f"there is no entry {unit.index} among {length}")


def products_in(*parts: Basic) -> list[Product]:
    """Each once, in a fixed order."""
    return sorted({own for part in parts for own in part.atoms(Product)}, key=sympy.default_sort_key)
