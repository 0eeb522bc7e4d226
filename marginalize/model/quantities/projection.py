"""Weighted least squares on rows of covariates, with exact multipliers."""

from collections.abc import Sequence
from fractions import Fraction
from math import lcm, prod

import numpy as np
from sympy import Add, Expr

from marginalize.derivation import derive
from marginalize.errors import ModelError
from marginalize.model.row_averages import over_rows
from marginalize.symbolic.building import MAX_NUMBER_BITS, names_in, symbol
from marginalize.symbolic.nodes.binding import fresh_name
from marginalize.symbolic.nodes.row_table import RowTable, exactly
from marginalize.symbolic.numbers import point_number

MAX_TERMS = 100


class Projection:
    """beta = E[t t']^-1 E[t y] over the rows, so each coefficient is an average of y times a multiplier.

    `factor` is a name that is free for the multiplier. `redundant` is a term that the others span, if any.
    """

    def __init__(self, terms: Sequence[Expr], table: RowTable, factor: str) -> None:
        if len(terms) > MAX_TERMS:
            raise ModelError(f"there are {len(terms):,} terms: the limit for a projection is {MAX_TERMS}")
        self.terms, self.table, self.factor = terms, table, factor
        self._design, self.rounded = zip(*(_design_column(term, table) for term in terms), strict=True)
        # Whole numbers spare the elimination its greatest common divisors.
        self._scales, whole = zip(*map(_whole, self._design), strict=True)
        self._whole, (self._total, weights) = np.array(whole, dtype=object), _whole(table.shares)
        gram = (self._whole * np.array(weights, dtype=object)) @ self._whole.T
        if sum(entry.bit_length() for entry in gram.diagonal()) > MAX_NUMBER_BITS:
            raise ModelError(
                "the design has too many terms and digits to be solved exactly: round its columns"
            )
        inverse, self._determinant = _adjugate(gram.tolist())
        self._inverse = np.array(inverse, dtype=object)
        self.redundant = None if self._determinant else terms[len(inverse)]

    def coefficient(self, index: int, y: Expr) -> Expr:
        tops = (self._inverse[index] @ self._whole) * (self._scales[index] * self._total)
        multipliers = np.array([Fraction(top, self._determinant) for top in tops], dtype=object)
        table = RowTable({**self.table.columns, self.factor: multipliers}, self.table.weights)
        return over_rows(symbol(self.factor) * y, table)

    def mean_square(self, y: Expr) -> Expr:
        """Of the residuals."""
        columns, fitted = dict(self.table.columns), []
        for index, (term, values) in enumerate(zip(self.terms, self._design, strict=True)):
            if self.rounded[index] or not term.is_polynomial():
                name = fresh_name("t", {*columns, *names_in(y), self.factor})
                columns[name], term = np.array(values, dtype=object), symbol(name)
            fitted.append(term * self.coefficient(index, y))
        return over_rows((y - Add(*fitted)) ** 2, RowTable(columns, self.table.weights))


def _design_column(term: Expr, table: RowTable) -> tuple[list[Fraction], bool]:
    """A term's values in the rows, and whether they had to be rounded to doubles, as log(x) is."""
    if term.is_Rational:
        return [point_number(term)] * table.size, False
    names = sorted(names_in(term))
    polynomial = term.as_poly(*map(symbol, names)) if names and term.is_polynomial() else None
    if polynomial is None or not all(factor.is_Rational for factor in polynomial.coeffs()):
        values = derive(term, names=table.columns).evaluate(table.columns)
        return exactly(values), bool(np.any(values % 1))
    parts = [(point_number(factor), powers) for powers, factor in polynomial.terms()]
    rows = zip(*(exactly(table.columns[name]) for name in names), strict=True)
    return [sum((c * prod(map(pow, row, powers)) for c, powers in parts), Fraction()) for row in rows], False


def _whole(values: Sequence[Fraction]) -> tuple[int, list[int]]:
    """The common denominator, and the values times that."""
    scale = lcm(*(value.denominator for value in values))
    return scale, [value.numerator * (scale // value.denominator) for value in values]


def _adjugate(gram: list[list[int]]) -> tuple[list[list[int]], int]:
    """The adjugate and determinant of a Gram matrix, by bordering one row at a time, with exact divisions.

    If a row depends on those before it, it gives their adjugate and 0.
    """
    adjugate, determinant = list[list[int]](), 1
    for size, row in enumerate(gram):
        u = [sum(a * b for a, b in zip(own, row, strict=False)) for own in adjugate]
        if not (larger := determinant * row[size] - sum(a * b for a, b in zip(u, row, strict=False))):
            return adjugate, 0
        for i, own in enumerate(adjugate):
            for j in range(i + 1):
                own[j] = adjugate[j][i] = (larger * own[j] + u[i] * u[j]) // determinant
            own.append(-u[i])
        adjugate.append([*(-x for x in u), determinant])
        determinant = larger
    return adjugate, determinant
