"""Cases and comparisons as step functions."""

import sympy
from sympy import Expr, Heaviside, S
from sympy.logic.boolalg import Boolean


def indicator(statement: Boolean) -> Expr:
    """1 where the statement holds and 0 elsewhere, boundary included, in terms of Heaviside."""
    if statement in (S.true, S.false):
        return S(int(bool(statement)))
    if isinstance(statement, sympy.And):
        return sympy.Mul(*map(indicator, statement.args))
    if isinstance(statement, sympy.Or):
        return 1 - sympy.Mul(*(indicator(~part) for part in statement.args))
    if isinstance(statement, sympy.Eq):
        return indicator(statement.lhs >= statement.rhs) * indicator(statement.lhs <= statement.rhs)
    if isinstance(statement, sympy.Ne):
        return indicator(statement.lhs > statement.rhs) + indicator(statement.lhs < statement.rhs)
    if not statement.is_Relational:
        return indicator(statement.to_nnf())
    return Heaviside(statement.gts - statement.lts, int("=" in statement.rel_op))


def piecewise_as_steps(expr: Expr) -> Expr:
    """Write each Piecewise as a sum over steps."""

    def as_steps(*branches: sympy.Tuple) -> Expr:
        total, unmatched = S.Zero, S.One
        for value, case in branches:
            total += value * unmatched * indicator(case)
            unmatched *= indicator(~case)
        return total

    return expr.replace(sympy.Piecewise, as_steps) if expr.has(sympy.Piecewise) else expr
