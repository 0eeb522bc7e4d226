"""The tests that generated code makes before it returns a number."""

from collections.abc import Iterable, Iterator, Mapping

import sympy
from sympy import Expr, Rational, Symbol
from sympy.logic.boolalg import Boolean

from marginalize.errors import AccuracyError
from marginalize.fast.functions import sign_of
from marginalize.render.code.program import call, local
from marginalize.symbolic.conditions import Condition, PositiveSemidefinite
from marginalize.symbolic.expectation import Expectation
from marginalize.symbolic.laws.parameters import ROUNDING

_TINY = Rational(1, 10**300)


def statements(conditions: Iterable[Condition], definitions: dict[Symbol, Expr]) -> Iterator[Boolean]:
    """The conditions as comparisons. What those need computed is added to `definitions`."""
    for condition in conditions:
        if condition.holds.has(Expectation):
            raise AccuracyError(
                f"generated code cannot test an integral ({condition.reason}): put values in place of the "
                "law's parameters"
            )
        yield condition.holds.replace(PositiveSemidefinite, lambda rows: _semidefinite(rows, definitions))


def _semidefinite(rows: sympy.Tuple, definitions: dict[Symbol, Expr]) -> Boolean:
    """All pivots are positive once the diagonal has been raised by its rounding error."""
    rest = [
        [x * (1 + ROUNDING) + _TINY if i == j else x for j, x in enumerate(row)] for i, row in enumerate(rows)
    ]
    pivots = []
    while rest:
        top = [local("g") for _ in rest]
        definitions.update(zip(top, rest[0], strict=True))
        pivots.append(top[0] > 0)
        rest = [
            [x - top[i] / top[0] * top[j] for j, x in enumerate(row) if j] for i, row in enumerate(rest) if i
        ]
    return sympy.And(*pivots)


def magnitude(expr: Expr, sums: Mapping[Symbol, Expr]) -> Expr | None:
    """What the expression would come to if none of its terms cancelled, or None where none can.

    The terms' relative error times this bounds the expression's error, to first order. `sums` gives it for
    the quadrature sums that have terms of both signs. Arithmetic on the inputs alone does not count: its
    rounding errors amount to changes of the inputs in their last place.
    """
    if expr in sums:
        return sums[expr]
    if _is_arithmetic(expr):
        return None
    if isinstance(expr, sympy.Piecewise):
        sizes = [magnitude(value, sums) for value, _ in expr.args]
        branches = [
            (_or_own(size, value), case) for size, (value, case) in zip(sizes, expr.args, strict=True)
        ]
        return None if all(size is None for size in sizes) else sympy.Piecewise(*branches)
    if isinstance(expr, sympy.log) and not _is_arithmetic(inner := expr.args[0]):
        return call("Abs", expr) + _or_own(magnitude(inner, sums), inner) / call("Abs", inner)
    if isinstance(expr, sympy.Pow | sympy.Abs) and (size := magnitude(expr.args[0], sums)) is not None:
        growth = (
            call("Abs", expr.exp) if expr.is_Pow and not expr.exp.is_Rational else abs(expr.as_base_exp()[1])
        )
        return call("Abs", expr) * (1 + growth * size / call("Abs", expr.args[0]))
    if not isinstance(expr, sympy.Add | sympy.Mul):
        return None
    sizes = [magnitude(arg, sums) for arg in expr.args]
    one_sign = sign_of(expr) != 0
    if all(size is None for size in sizes) and (expr.is_Mul or one_sign):
        return None
    return expr.func(*map(_or_own, sizes, expr.args))


def _is_arithmetic(expr: Expr) -> bool:
    if expr.is_number or not expr.args:
        return not isinstance(expr, sympy.Dummy)
    whole = expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer)
    return whole and all(map(_is_arithmetic, expr.args))


def _or_own(size: Expr | None, expr: Expr) -> Expr:
    if size is not None:
        return size
    coefficient, rest = expr.as_coeff_Mul()
    return abs(coefficient) * (rest if sign_of(rest) > 0 else call("Abs", rest))
