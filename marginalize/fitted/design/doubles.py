"""Design expressions in doubles, as the fitters compute them. Nothing here integrates."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from marginalize.fast import to_numpy
from marginalize.symbolic.building import SYMPY_LOCK, names_in, symbol
from marginalize.symbolic.conditions import PositiveSemidefinite
from marginalize.symbolic.numbers import Floats

Values = Mapping[str, Any]
_AGREEMENT = 1e-10  # R's own poly() and splines are good to about 1e-13


@lru_cache(maxsize=8192)
def _compiled(expr: Expr) -> Callable[[Values], Floats]:
    with SYMPY_LOCK:
        return to_numpy(expr)


def evaluate(expr: Expr, values: Values) -> Floats:
    """An expression without expectations, by NumPy's broadcasting. NaN or inf where it is undefined."""
    with np.errstate(all="ignore"):
        return _compiled(expr)(values)


def reproduces(got: Floats, want: Floats) -> bool:
    """Whether a column agrees with the fitter's own, relative to its largest value."""
    with np.errstate(all="ignore"):
        return bool(want.size and (np.abs(got - want) <= _AGREEMENT * np.abs(want).max()).all())


def derivative(expr: Expr, name: str) -> Expr:
    """The derivative away from steps and kinks."""
    with SYMPY_LOCK:
        return expr.diff(symbol(name)).replace(sympy.DiracDelta, lambda *_: sympy.S.Zero)


@dataclass(frozen=True)
class Form:
    """A function of parameters and covariates, as a sum of terms weight(parameters) * column(covariates).

    For many parameter values on many rows the sum is a matrix product. A term that does not separate, such
    as exp(-rate*time), has covariates in its weight and is broadcast.
    """

    expr: Expr
    parameters: frozenset[str]

    @classmethod
    def of(cls, expr: Expr, parameters: Collection[str]) -> "Form":
        return cls(expr, names_in(expr).intersection(parameters))

    @cached_property
    def _terms(self) -> list[tuple[Expr, Expr, bool]]:
        terms = []
        with SYMPY_LOCK:
            for term in sympy.Add.make_args(self.expr):
                parts = sympy.sift(sympy.Mul.make_args(term), lambda f: bool(names_in(f) & self.parameters))
                weight = sympy.Mul(*parts[True])
                terms.append((weight, sympy.Mul(*parts[False]), names_in(weight) <= self.parameters))
        return terms

    @cached_property
    def _partials(self) -> list[tuple[str, Expr, Expr]]:
        return [
            (name, derivative(weight, name), column)
            for weight, column, _ in self._terms
            for name in sorted(names_in(weight) & self.parameters)
        ]

    def values(self, draws: Mapping[str, Floats], rows: Mapping[str, Floats]) -> Floats:
        """One line for each draw, one column for each row. An axis on which nothing varies has length 1."""
        weights = [evaluate(weight, draws) for weight, _, separate in self._terms if separate]
        columns = [evaluate(column, rows) for _, column, separate in self._terms if separate]
        with np.errstate(all="ignore"):
            total = _stacked(weights).T @ _stacked(columns)
            for weight, column, separate in self._terms:
                if not separate:
                    both = {**rows, **{name: draws[name][:, None] for name in self.parameters}}
                    total = total + evaluate(weight, both) * evaluate(column, rows)
        return total

    def magnitude(self, draws: Mapping[str, Floats], rows: Mapping[str, Floats]) -> Floats:
        """The sum of the terms' sizes, to which the rounding error of `values` is proportional."""
        terms = (Form.of(term, self.parameters) for term in sympy.Add.make_args(self.expr))
        return sum((np.abs(term.values(draws, rows)) for term in terms), np.zeros((1, 1)))

    def gradient(self, point: Mapping[str, Floats], rows: Mapping[str, Floats], size: int) -> Floats:
        """One line for each parameter of `point`, in its order, and one column for each of `size` rows."""
        position = {name: index for index, name in enumerate(point)}
        both = {**rows, **point}
        total = np.zeros((len(point), size))
        for name, weight, column in self._partials:
            total[position[name]] += evaluate(weight, both) * evaluate(column, rows)
        return total


def _stacked(arrays: Sequence[Floats]) -> Floats:
    return np.stack(np.broadcast_arrays(*map(np.atleast_1d, arrays))) if arrays else np.zeros((0, 1))


def holds(statement: Any, values: Values) -> Any:
    """Where a requirement on parameters is met. A matrix may miss being semidefinite by rounding."""
    if isinstance(statement, PositiveSemidefinite):
        return is_semidefinite(matrices(statement.args[0], values))
    return evaluate(sympy.Piecewise((1, statement), (0, True)), values) == 1


def matrices(rows: Sequence[Sequence[Expr]], values: Values) -> Floats:
    """A matrix of expressions at each of the values: the matrices are on the last two axes."""
    entries = _stacked([evaluate(entry, values) for row in rows for entry in row])
    return entries.T.reshape(-1, len(rows), len(rows))


def is_semidefinite(matrix: Floats, slack: float = 1e-12) -> Any:
    """Judged on the correlations, since the variables may differ widely in size."""
    sd = np.sqrt(np.abs(np.diagonal(matrix, axis1=-2, axis2=-1)))
    sd = np.where(sd > 0, sd, 1e-150)
    with np.errstate(all="ignore"):
        scaled = np.nan_to_num(matrix / sd[..., None] / sd[..., None, :], nan=-2).clip(-2, 2)
    return np.linalg.eigvalsh(scaled).min(axis=-1, initial=0) >= -slack
