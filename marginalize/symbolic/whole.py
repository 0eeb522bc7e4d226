"""The statement that a value is a whole number, as a comparison that the back ends can decide."""

import sympy
from sympy import Basic, Expr, S
from sympy.logic.boolalg import Boolean


def is_whole(value: Expr) -> Boolean:
    if value.is_Rational:
        return S(value.is_Integer)
    return sympy.Eq(sympy.sin(sympy.pi * value, evaluate=False), 0, evaluate=False)


def whole_number(statement: Basic) -> Expr | None:
    """The value that `statement` says is whole, if it says that."""
    if isinstance(statement, sympy.Eq) and statement.rhs == 0:
        sine = statement.lhs.as_coeff_Mul()[1]
        if isinstance(sine, sympy.sin) and sine.args[0].has(sympy.pi):
            return sympy.expand_mul(sine.args[0] / sympy.pi)
    return None
