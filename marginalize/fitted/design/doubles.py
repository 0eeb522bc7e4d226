"""Design expressions in doubles, as the fitters compute them. Nothing here integrates."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from marginalize.fast import to_numpy
from marginalize.symbolic.building import locked, names_in, substitute, symbol
from marginalize.symbolic.conditions import PositiveSemidefinite
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.kinks import JUMPS, kinks_in, sides_of
from marginalize.symbolic.numbers import Floats
from marginalize.symbolic.polynomials import linear
from marginalize.symbolic.thresholds import for_doubles

Values = Mapping[str, Any]
ROUNDING = 2.0**-50  # of a sum of products in doubles, relative to its `magnitude`
_AGREEMENT = 1e-10  # R's own poly() and splines are good to about 1e-13


@lru_cache(maxsize=8192)
@locked
def compiled(expr: Expr) -> Callable[[Values], Floats]:
    """The expression as a function of arrays by name. Comparisons take each float as its decimal."""
    signs: dict[str, Expr] = {}
    plain = {}
    for jump in dict.fromkeys(kink for kink in kinks_in(expr) if isinstance(kink, JUMPS)):
        if not _is_decided_in_doubles(decider := sides_of(jump)[0]):
            signs[name := f"#sign{len(signs)}"] = decider
            plain[jump] = jump.func(symbol(name), *([0] if jump.is_Relational else jump.args[1:]))
    function = to_numpy(for_doubles(expr.xreplace(plain), names_in(expr)))
    if not signs:
        return function
    return lambda values: function({**values, **{name: sign(own, values) for name, own in signs.items()}})


def _is_decided_in_doubles(decider: Expr) -> bool:
    """Whether it compares a name with a constant or with another name. Rounding keeps the order of those."""
    names = sorted(decider.free_symbols, key=str)
    if len(names) == 2:
        return decider in (names[0] - names[1], names[1] - names[0])
    return not names or (len(names) == 1 and linear(decider, names) is not None)


def sign(expr: Expr, values: Values) -> Floats:
    """The sign, found from the decimals where rounding could have changed it, as in 0.1 + 0.2 - 0.3."""
    found = evaluate(expr, values)
    signs = np.array(np.sign(found))
    if (close := np.isfinite(found) & (np.abs(found) <= 2 * ROUNDING * magnitude(expr, values))).any():
        names = sorted(names_in(expr))
        ties = np.column_stack([np.broadcast_to(values[name], found.shape)[close] for name in names])
        points, group = np.unique(ties, axis=0, return_inverse=True)
        exact = [_exact_sign(expr, tuple(zip(names, point, strict=True))) for point in points.tolist()]
        signs[close] = np.array(exact)[group.ravel()]
    return signs


@lru_cache(maxsize=8192)
@locked
def _exact_sign(expr: Expr, point: tuple[tuple[str, float], ...]) -> int:
    value = substitute(expr, {name: to_expr(number) for name, number in point})
    return bool(value.is_positive) - bool(value.is_negative)


def magnitude(expr: Expr, values: Values) -> Floats:
    """The size to which the rounding error of `evaluate` is proportional. Terms that cancel count in full."""
    if expr.is_Add:
        return sum((magnitude(term, values) for term in expr.args), np.zeros(()))
    size = np.abs(evaluate(expr, values))
    if expr.is_Mul:
        with np.errstate(all="ignore"):
            for i, factor in enumerate(expr.args):
                if factor.is_Add:
                    others = [evaluate(other, values) for other in expr.args[:i] + expr.args[i + 1 :]]
                    size = size + np.abs(reduce(np.multiply, others)) * magnitude(factor, values)
    return size


def evaluate(expr: Expr, values: Values) -> Floats:
    """An expression without expectations, by NumPy's broadcasting. NaN or inf where it is undefined."""
    with np.errstate(all="ignore"):
        return compiled(expr)(values)


def reproduces(got: Floats, want: Floats) -> bool:
    """Whether a column agrees with the fitter's own, relative to its largest value."""
    with np.errstate(all="ignore"):
        return bool(want.size and (np.abs(got - want) <= _AGREEMENT * np.abs(want).max()).all())


@locked
def derivative(expr: Expr, name: str) -> Expr:
    """The derivative away from steps and kinks."""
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
    @locked
    def _terms(self) -> list[tuple[Expr, Expr, bool]]:
        terms = []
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
        """The size to which the rounding error of `values` is proportional."""
        return np.atleast_2d(
            magnitude(self.expr, {**rows, **{n: draws[n][:, None] for n in self.parameters}})
        )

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


@locked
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
