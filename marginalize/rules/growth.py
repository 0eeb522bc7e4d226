"""A cautious bound on an integrand's growth, which shows that an expectation exists."""

import sympy
from sympy import Expr

from marginalize.rules.terms import split_sum
from marginalize.symbolic.functions import FUNCTIONS
from marginalize.symbolic.laws.base import Growth
from marginalize.symbolic.nodes.binding import Node, outermost
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.row_average import RowAverage
from marginalize.symbolic.polynomials import Effects, depends, linear

_BOUNDED = (sympy.DiracDelta, *(function for function, facts in FUNCTIONS.items() if facts.bounded))


def growth(expr: Expr, effects: Effects) -> Growth:
    """How fast the expression can grow in the effects."""
    if not depends(expr, effects):
        return Growth.BOUNDED
    if expr.is_Symbol:
        return Growth.POLYNOMIAL
    if isinstance(expr, sympy.Piecewise) and expr.args[-1].cond is sympy.true:
        sides = (side for _, case in expr.args for own in case.atoms(sympy.Rel) for side in own.args)
        if all(growth(side, effects) is not Growth.SINGULAR for side in sides):
            return max(growth(value, effects) for value, _ in expr.args)
    if isinstance(expr, Node | sympy.Piecewise):
        return Growth.SINGULAR
    if isinstance(expr, _BOUNDED) and all(arg.is_real for arg in expr.args) and not expr.has(Expectation):
        return Growth.BOUNDED
    inner = max(growth(arg, effects) for arg in expr.args)
    if inner is Growth.SINGULAR or isinstance(
        expr, sympy.Add | sympy.Mul | sympy.Abs | sympy.Max | sympy.Min
    ):
        return inner
    if isinstance(expr, _BOUNDED):
        return Growth.BOUNDED
    if isinstance(expr, sympy.exp | sympy.sinh | sympy.cosh):
        if inner is Growth.BOUNDED or (isinstance(expr, sympy.exp) and expr.args[0].is_nonpositive):
            return Growth.BOUNDED
        return Growth.EXPONENTIAL if linear(expr.args[0], effects) else Growth.FINITE
    if expr.is_Pow and not depends(expr.exp, effects):
        if expr.exp.is_nonnegative and (expr.exp.is_Integer or expr.base.is_nonnegative):
            return inner
        if _stays_positive(expr.base, effects):
            return Growth.BOUNDED if expr.exp.is_nonpositive else inner
    if isinstance(expr, sympy.log) and _stays_positive(expr.args[0], effects):
        return Growth.POLYNOMIAL if inner is Growth.EXPONENTIAL else inner
    return Growth.SINGULAR


def _stays_positive(expr: Expr, effects: Effects) -> bool:
    fixed, terms = split_sum(expr, effects)
    return bool(fixed.is_positive and all(term.is_nonnegative for term in terms))


def surely_exists(node: Expectation) -> bool:
    return growth(node.integrand, node.effects) <= min(law.integrates for law in node.laws)


def unproven(expr: Expr) -> list[Expr]:
    """The outermost nodes whose form does not show that they exist."""

    def is_sure(node: Node) -> bool:
        if isinstance(node, Expectation):
            return surely_exists(node)
        return isinstance(node, RowAverage) and not unproven(node.body)

    return [node for node in outermost(expr, Node) if not is_sure(node)]
