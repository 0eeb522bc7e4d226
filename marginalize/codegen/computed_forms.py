"""The form in which a formula is computed: factors that could underflow joined, and cases as choices."""

from functools import cache

import sympy
from sympy import Basic, Expr, S, Symbol

from marginalize.codegen.function_table import TABLE
from marginalize.codegen.routine import Guarded, Select, call, compare
from marginalize.fast.expressions.logarithms import split
from marginalize.fast.expressions.rewriting import bottom_up
from marginalize.symbolic.functions import Phi, Primitive, expit, phi
from marginalize.symbolic.polynomials import linear

_SATURATED = 600  # exp(-exp(600)) is 0, and exp(600) leaves room to compute with
_FAR_TAIL = 7  # standard deviations
_MAX_CASES = 4  # each doubles the length of a term
_LEAST_COEFFICIENT = sympy.Rational(1, 10**100)


def merged(formula: Expr) -> Expr:
    """With a product such as exp(a)*Phi(b) as one exponential: a factor may underflow where it does not."""

    def merge(node: Expr) -> Expr:
        steep = [factor for factor in node.args if split(factor)[1] != 0] if node.is_Mul else []
        if len(steep) < 2 or all(isinstance(factor, Phi | phi | expit) for factor in steep):
            return node
        rest, exponent = split(node)
        product = rest * sympy.exp(exponent, evaluate=False)
        rows = (TABLE.get(type(part).__name__) for part in product.atoms(Primitive) - node.atoms(Primitive))
        return product if all(row and row.slope for row in rows) else node

    return bottom_up(formula, merge)


def with_far_tails(formula: Expr) -> Expr:
    """A sum such as x*Phi(x) + phi(x) as phi(x) times a sum, far in the tail where its terms cancel.

    The errors of Phi and phi grow like x**2, and the cancellation would multiply them by as much again.
    """

    def split_off(total: Expr) -> Expr:
        if not (total.is_Add and total.has(phi)):
            return total
        for x in sorted((own.args[0] for own in total.atoms(Phi)), key=sympy.default_sort_key):
            chance, density = sympy.Dummy(), sympy.Dummy()
            form = linear(total.xreplace({Phi(x): chance, phi(x): density}), [chance, density])
            if form and form.intercept == 0 and 0 not in form.slopes:
                far = phi(x) * (form.slopes[0] * call("mills", -x) + form.slopes[1])
                return Select(compare(x, "<", -_FAR_TAIL), far, total)
        return total

    return bottom_up(formula, split_off)


def expanded(formula: Basic) -> Basic:
    """In the operations whose errors can be followed."""

    @cache
    def visit(node: Basic) -> Basic:
        if not node.args or (isinstance(node, Expr) and node.is_number):
            return node
        if isinstance(node, sympy.Piecewise):
            chain = S.NaN
            for value, case in reversed(node.args):
                chain = visit(value) if case is S.true else Select(visit(case), visit(value), chain)
            return chain
        if isinstance(node, sympy.Not | sympy.ITE):
            return visit(node.to_nnf(simplify=False))
        args, name = [visit(arg) for arg in node.args], type(node).__name__
        if node.is_Relational:
            return _plainly(args[0], node.rel_op, args[1])
        if (row := TABLE.get(name)) and row.expansion:
            return visit(row.expansion(*args))
        if name in ("exp", "expm1"):
            args = [sympy.Add(*map(_saturating, sympy.Add.make_args(args[0])))]
        if row:
            return call(name, *args)
        return node if args == list(node.args) and not isinstance(node, Guarded) else node.func(*args)

    return visit(formula)


def jumps_outermost(term: Expr, effect: Symbol, most: int = _MAX_CASES) -> Expr:
    """f(Select(c, a, b)) as Select(c, f(a), f(b)): an error bound through f would overrate the jump."""
    choices = {choice for function in term.atoms(sympy.Function) for choice in function.atoms(Select)}
    cases = [choice.args[0] for choice in choices if choice.args[0].has(effect)]
    if not cases or not most:
        return term
    case = min(cases, key=sympy.default_sort_key)
    return Select(
        case, *(jumps_outermost(term.xreplace({case: t}), effect, most - 1) for t in (S.true, S.false))
    )


def _plainly(left: Expr, relation: str, right: Expr) -> Basic:
    """slope*minus(x, c) > 0 as x > c, which is exact."""
    slope, gap = left.as_independent(*left.free_symbols, as_Add=False) if left.free_symbols else (left, S.One)
    if right == 0 and type(gap).__name__ == "minus":
        left, right = gap.args if slope > 0 else gap.args[::-1]
    return compare(left, relation, right)


def _saturating(term: Expr) -> Expr:
    """A term -exp(t) of an exponent, kept from overflowing long after the exponential has become 0."""
    coefficient, rest = term.as_coeff_Mul()
    if type(rest).__name__ != "exp" or coefficient > -_LEAST_COEFFICIENT or rest.args[0].has(S(_SATURATED)):
        return term
    return coefficient * call("exp", call("Min", rest.args[0], _SATURATED))
