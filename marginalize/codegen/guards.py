"""The tests that generated code makes before it returns a number."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import sympy
from sympy import Expr, Rational, Symbol
from sympy.logic.boolalg import Boolean

from marginalize.codegen.printing.program import call, local
from marginalize.errors import AccuracyError
from marginalize.fast.expressions.functions import sign_of
from marginalize.symbolic.conditions import Condition, PositiveSemidefinite
from marginalize.symbolic.laws.parameters import ROUNDING
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.whole import whole_number

_TINY = Rational(1, 10**300)
_HARMLESS = Rational(1, 10**20)  # an underflow is below 1e-323, so over this it is still below 1e-300
# Bounds on the size of a function's slope, from its argument and its value.
_SLOPES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "exp": lambda x, y: y,
    "plain_exp": lambda x, y: y,
    "expit": lambda x, y: y,
    "expm1": lambda x, y: 1 + y,
    "log1p": lambda x, y: 1 / (1 + x),
    "softplus": lambda x, y: call("expit", x),
    "Phi": lambda x, y: call("phi", x),
    "phi": lambda x, y: call("Abs", x) * y,
    "log_Phi": lambda x, y: 1 + call("Abs", x),
    "erfinv": lambda x, y: call("exp", y**2),
}


def statements(conditions: Iterable[Condition], definitions: dict[Symbol, Expr]) -> Iterator[Boolean]:
    """The conditions as comparisons. What those need computed is added to `definitions`."""
    for condition in conditions:
        if condition.holds.has(Expectation):
            raise AccuracyError(
                f"generated code cannot test an integral ({condition.reason}): put values in place of the "
                "law's parameters"
            )
        if (whole := whole_number(condition.holds)) is not None:
            yield sympy.Eq(call("floor", whole), whole, evaluate=False)
            continue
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


def magnitude(expr: Expr, sums: Mapping[Symbol, Expr], thorough: bool = False) -> Expr | None:
    """What the expression would come to if none of its terms cancelled, or None where none can.

    The terms' relative error times this bounds the expression's error, to first order. `sums` gives it for
    the quadrature sums that have terms of both signs. Arithmetic on the inputs alone does not count: its
    rounding errors amount to changes of the inputs in their last place.

    `thorough` also follows errors through functions and high powers, for code that has no ranges to keep it
    from their extremes.
    """
    if expr in sums:
        return sums[expr]
    if _is_arithmetic(expr):
        return None
    if isinstance(expr, sympy.Piecewise):
        sizes = [magnitude(value, sums, thorough) for value, _ in expr.args]
        branches = [
            (_or_own(size, value), case) for size, (value, case) in zip(sizes, expr.args, strict=True)
        ]
        return None if all(size is None for size in sizes) else sympy.Piecewise(*branches)
    if isinstance(expr, sympy.log) and not _is_arithmetic(inner := expr.args[0]):
        return call("Abs", expr) + _or_own(magnitude(inner, sums, thorough), inner) / call("Abs", inner)
    if (
        isinstance(expr, sympy.Pow | sympy.Abs)
        and (size := magnitude(expr.args[0], sums, thorough)) is not None
    ):
        growth = (
            call("Abs", expr.exp) if expr.is_Pow and not expr.exp.is_Rational else abs(expr.as_base_exp()[1])
        )
        return call("Abs", expr) * (1 + growth * size / call("Abs", expr.args[0]))
    if not isinstance(expr, sympy.Add | sympy.Mul):
        return _amplified(expr, sums) if thorough else None
    sizes = [magnitude(arg, sums, thorough) for arg in expr.args]
    one_sign = sign_of(expr) != 0
    if all(size is None for size in sizes) and (expr.is_Mul or one_sign):
        return None
    return expr.func(*map(_or_own, sizes, expr.args))


def _amplified(expr: Expr, sums: Mapping[Symbol, Expr]) -> Expr | None:
    """The magnitude of a function's value, to which its argument's error adds by way of the slope."""
    if expr.is_Pow and not expr.exp.is_number and expr.base.is_Add:
        return call("Abs", expr) * (1 + call("Abs", expr.exp))
    if (name := type(expr).__name__) not in _SLOPES:
        return None
    (argument,) = expr.args
    size = magnitude(argument, sums, thorough=True)
    if size is None and name == "erfinv":  # 2 p - 1 has lost the digits of a small p
        size = sympy.Add(*(_or_own(None, term) for term in sympy.Add.make_args(argument)))
    return None if size is None else call("Abs", expr) + _SLOPES[name](argument, expr) * size


def in_range(expr: Expr) -> Iterator[Boolean]:
    """That no part of a product has overflowed or underflowed, unless the product has too."""
    for product in sorted(expr.atoms(sympy.Mul), key=sympy.default_sort_key):
        below = [f for f in product.args if f.is_Pow and f.exp.is_negative and not _is_arithmetic(f)]
        if any(cases.has(product) for cases in expr.atoms(sympy.Piecewise)):
            continue  # a branch that is not taken may hold anything
        for factor in product.args:
            rest = sympy.Mul(*(other for other in product.args if other is not factor))
            if isinstance(factor, sympy.exp) and not rest.is_number:
                is_modest = sympy.Le(call("Abs", rest), 1 / _HARMLESS, evaluate=False)
                yield sympy.Or(sympy.Ge(factor, _TINY, evaluate=False), is_modest)
        if below:
            bottom = call("Abs", sympy.Mul(*(f.base**-f.exp for f in below)))
            top = call("Abs", sympy.Mul(*(f for f in product.args if f not in below)))
            yield call("isfinite", bottom)
            yield sympy.Or(sympy.Ge(top, _TINY, evaluate=False), sympy.Ge(bottom, _HARMLESS, evaluate=False))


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
