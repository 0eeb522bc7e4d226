"""Where requirements and existence conditions are clearly true."""

import operator
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import partial, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
import sympy
from sympy import Basic, Expr, S, Symbol, Tuple
from sympy.logic.boolalg import Boolean

from marginalize.fast.arithmetic.balls import EXTENDED, Ball, Precision, error_of
from marginalize.fast.arithmetic.extended import Array, double
from marginalize.fast.expressions.functions import Unsupported, sign_of
from marginalize.fast.expressions.lowering import lower
from marginalize.fast.expressions.special_forms import quick
from marginalize.fast.expressions.tape import Tape
from marginalize.symbolic.conditions import PositiveSemidefinite, is_positive_semidefinite
from marginalize.symbolic.whole import whole_number

Test = Callable[[Precision, Sequence[Ball]], Array]
_MAX_EXACT_POWER = 64
_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_COMPARISONS |= {"==": operator.eq, "!=": operator.ne}


class Exact(NamedTuple):
    """An input's exact values: `read` gives the one for each of the `keys`. A NaN key means none is known."""

    keys: Array
    read: Callable[[float], Fraction] = Fraction

    @classmethod
    def of(cls, ball: Ball) -> "Exact":
        nearest = double(ball[0])
        return cls(np.where((error_of(ball) == 0) & (ball[0] == nearest), nearest, np.nan))


class Statements:
    """Several statements about the `inputs`, which must all hold."""

    def __init__(self, inputs: Sequence[Symbol], statements: Iterable[Boolean]) -> None:
        self._inputs, self._sides = inputs, list[Expr]()
        try:
            self._tests = [(statement, self._compile(statement)) for statement in map(_unscaled, statements)]
            self._tape = Tape(inputs, self._sides)
        except Unsupported:
            self._tests, self._tape = [(S.false, self._compile(S.false))], Tape(inputs, [])

    def clearly_hold(self, at: Precision, inputs: Sequence[Ball]) -> Array:
        """True where every margin exceeds its rounding error."""
        sides, result = self._tape.balls(at, inputs), np.True_
        for _, test in self._tests:
            result = test(at, sides) if result is np.True_ else result & test(at, sides)
        return result

    def hold(self, inputs: Sequence[Ball], exact: Sequence[Exact], size: int) -> Array:
        """Look again at finite points, with more digits and then exactly: a singular covariance is valid."""
        sides, result = self._tape.balls(EXTENDED, inputs), np.ones(size, bool)
        for statement, test in self._tests:
            doubtful = np.flatnonzero(result & ~test(EXTENDED, sides))
            if not len(doubtful):
                continue
            used = {s: own for s, own in zip(self._inputs, exact, strict=True) if statement.has(s)}
            keys = [np.broadcast_to(own.keys, size)[doubtful] for own in used.values()]
            result[doubtful] = False
            known = np.isfinite(rows := np.column_stack([*keys, np.zeros(len(doubtful))])).all(1)
            distinct, position = np.unique(rows[known], axis=0, return_inverse=True)
            points = (
                {s: own.read(key) for (s, own), key in zip(used.items(), row, strict=False)}
                for row in distinct.tolist()
            )
            found = np.array([_holds_exactly(statement, point) for point in points], bool)
            result[doubtful[known]] = found[position.ravel()]
        return result

    def _compile(self, statement: Boolean) -> Test:
        if statement in (S.true, S.false):
            return lambda at, sides: np.bool_(statement is S.true)
        if isinstance(statement, sympy.And | sympy.Or):
            parts = [self._compile(part) for part in statement.args]
            join = operator.and_ if isinstance(statement, sympy.And) else operator.or_
            return lambda at, sides: reduce(join, (part(at, sides) for part in parts))
        if isinstance(statement, PositiveSemidefinite):
            places = [[self._side(entry) for entry in row] for row in statement.args[0]]
            return lambda at, sides: _is_definite(at, [[sides[place] for place in row] for row in places])
        if (number := whole_number(statement)) is not None:
            return partial(_is_whole, self._side(number))
        if not statement.is_Relational:
            raise Unsupported(type(statement).__name__)
        relation = statement.rel_op.replace("<", ">")
        gap = statement.gts - statement.lts if ">" in relation else statement.lhs - statement.rhs
        place, is_square = self._side(gap), relation == ">=" and sign_of(gap) > 0

        def test(at: Precision, sides: Sequence[Ball]) -> Array:
            value, error = double(sides[place][0]), sides[place][1]
            if error is None:
                return _COMPARISONS[relation](value, 0)
            if is_square:
                return error < np.inf  # true wherever it is defined
            if relation == "==":
                return (value == 0) & (error == 0)
            margin = (abs(value) if relation == "!=" else value) * (1 / at.unit) - error
            return margin >= 0 if relation == ">=" else margin > 0

        return test

    def _side(self, expr: Expr) -> int:
        self._sides.append(lower(quick(expr), distinct=True))
        return len(self._sides) - 1


def nonnegative_names(statements: Iterable[Boolean]) -> set[str]:
    """The names that the statements bound below by zero or more."""
    return {
        part.gts.name
        for statement in statements
        for part in sympy.And.make_args(statement)
        if part.is_Relational and part.rel_op in (">", ">=", "<", "<=")
        if part.gts.is_Symbol and part.lts.is_Rational and part.lts.p >= 0
    }


def _unscaled(statement: Boolean) -> Boolean:
    """A covariance given by standard deviations and correlations is valid if the correlations are."""
    if not isinstance(statement, PositiveSemidefinite):
        return statement
    rows = statement.args[0]
    powers = [[factor.as_base_exp() for factor in sympy.Mul.make_args(row[i])] for i, row in enumerate(rows)]
    scales = [
        prod(base ** (power / 2) for base, power in own if power.as_coeff_Mul()[0].is_even) for own in powers
    ]
    inner = Tuple(
        *(
            Tuple(*(x / a / b for x, b in zip(row, scales, strict=True)))
            for row, a in zip(rows, scales, strict=True)
        )
    )
    return PositiveSemidefinite(inner) if inner.free_symbols < rows.free_symbols else statement


def _is_whole(place: int, at: Precision, sides: Sequence[Ball]) -> Array:
    return (error_of(sides[place]) == 0) & (sides[place][0] == np.rint(double(sides[place][0])))


def _is_definite(at: Precision, rows: Sequence[Sequence[Ball]]) -> Array:
    """Elimination with positive pivots, after the diagonal has given up a margin.

    Scaled to a unit diagonal, the entries' errors and the elimination's own (n + 2 units each) perturb the
    matrix by no more than their row sums, which is the margin.
    """
    size = len(rows)
    scales = [np.sqrt(rows[i][i][0]) for i in range(size)]
    rest = [[rows[i][j][0] / scales[i] / scales[j] for j in range(i + 1)] for i in range(size)]
    for i in range(size):
        margin = sum(
            error_of(rows[i][j]) / double(scales[i]) / double(scales[j]) + size + 6 for j in range(size)
        )
        rest[i][i] = rest[i][i] - 2 * at.unit * margin
    definite = np.True_
    for j in range(size):
        definite = definite & (rest[j][j] > 0)
        for i in range(j + 1, size):
            ratio = rest[i][j] / rest[j][j]
            for k in range(j + 1, i + 1):
                rest[i][k] = rest[i][k] - ratio * rest[k][j]
    return definite


def _holds_exactly(statement: Boolean, point: dict[Symbol, Fraction]) -> bool:
    """False also where the statement is not rational in the inputs."""
    try:
        return bool(_exactly(statement, point))
    except (Unsupported, ZeroDivisionError):
        return False


def _exactly(node: Basic, point: dict[Symbol, Fraction]) -> Any:
    if node in point:
        return point[node]
    if node.is_Rational:
        return Fraction(int(node.p), int(node.q))
    if (number := whole_number(node)) is not None:
        return _exactly(number, point).denominator == 1
    if isinstance(node, sympy.Or):
        return any(_holds_exactly(part, point) for part in node.args)
    args = [_exactly(arg, point) for arg in node.args]
    if node.is_Pow and args[1].denominator == 1 and abs(args[1]) <= _MAX_EXACT_POWER:
        return args[0] ** args[1]
    if node.is_Relational:
        return _COMPARISONS[node.rel_op](*args)
    if isinstance(node, PositiveSemidefinite):
        return is_positive_semidefinite(*args)
    joins: dict[type, Callable[[list[Any]], Any]] = {
        sympy.Add: sum,
        sympy.Mul: prod,
        sympy.And: all,
        Tuple: list,
    }
    if type(node) not in joins:
        raise Unsupported(type(node).__name__)
    return joins[type(node)](args)
