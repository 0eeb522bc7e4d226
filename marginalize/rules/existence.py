"""States when an open expectation exists, for the cases that its form alone decides."""

import sympy
from sympy import Abs, Expr, Mul, S

from marginalize.rules.gaussian import mean_and_variance, normal_law
from marginalize.rules.rule import Rewrite, rule
from marginalize.rules.terms import Linear, linear, merge_exponentials, polynomial
from marginalize.symbolic.building import substitute
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.expectation import Expectation
from marginalize.symbolic.functions import Phi, expit, phi
from marginalize.symbolic.laws import Density, Law
from marginalize.symbolic.laws.base import Growth


def _only_if_constant(node: Expectation, spread: Expr, problem: str) -> Rewrite:
    core = Mul(*(f.as_base_exp()[0] for f in Mul.make_args(spread) if not f.is_nonzero))
    return Rewrite(
        node, f"it exists only without variation: {problem}", (Condition(sympy.Eq(core, 0), problem),)
    )


def _spread(form: Linear, law: Law) -> Expr:
    """Zero exactly where the form of a single effect is constant."""
    effect = law.effects[0]
    return substitute(form.at([effect]), law.standard()[0]).diff(effect)


@rule("existence")
def pole(node: Expectation) -> Rewrite | None:
    """A pole of order 1 or more, where the density is positive and no other factor vanishes."""
    poles, others = sympy.sift(
        Mul.make_args(node.integrand), lambda f: f.is_Pow and (f.exp + 1).is_nonpositive is True, binary=True
    )
    if len(poles) != 1 or not all(
        isinstance(f, sympy.exp | Phi | phi | expit) and linear(f.args[0], node.effects) for f in others
    ):
        return None
    base = poles[0].base
    if not (isinstance(base, Abs) or poles[0].exp.is_Integer):
        return None
    if not (form := linear(base.args[0] if isinstance(base, Abs) else base, node.effects)):
        return None
    problem = "the integrand has a pole where the effects have positive density"
    if normal := normal_law(node.laws):
        return _only_if_constant(node, mean_and_variance(form, normal)[1], problem)
    law = node.laws[0]
    if (
        len(node.effects) > 1
        or law.pdf is None
        or isinstance(law, Density)
        or law.support != (-S.Infinity, S.Infinity)
    ):
        return None
    return _only_if_constant(node, _spread(form, law), problem)


@rule("existence")
def heavy_tail(node: Expectation) -> Rewrite | None:
    """An exponential, against tails that fall like a power."""
    law = node.laws[0]
    if len(node.effects) > 1 or law.integrates is not Growth.BOUNDED or isinstance(law, Density):
        return None
    exponent, rest = merge_exponentials(Mul.make_args(node.integrand))
    form = linear(exponent, node.effects)
    if not form or form.slope == 0 or polynomial(Mul(*rest), node.effects) is None:
        return None
    problem = f"an exponential outgrows the tails of the {type(law).__name__} law of {node.effects[0].name}"
    return _only_if_constant(node, _spread(form, law), problem)
