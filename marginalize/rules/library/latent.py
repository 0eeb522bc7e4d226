"""Rules that read a link as the distribution function of a latent variable."""

import sympy
from sympy import Abs, Dummy, Expr, Heaviside, Mul, S, Symbol, atan, exp, gamma, log

from marginalize.rules.library.canonical import softplus_argument
from marginalize.rules.library.gaussian import varies
from marginalize.rules.library.logistic import MAX_ORDER
from marginalize.rules.library.structure import standard_law
from marginalize.rules.rule import Rewrite, rule
from marginalize.rules.terms import is_zero
from marginalize.symbolic.building import apply
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.functions import Phi, expit
from marginalize.symbolic.laws import Beta, Bridge, Cauchy, Logistic, Normal
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.polynomials import depends, linear, whole_power


@rule("latent variable")
def latent_variable(node: Expectation) -> Rewrite | None:
    """If the inverse link is the distribution function of e, the mean is that of e - b."""
    link, count = whole_power(node.integrand)
    if not isinstance(link, expit | atan | Heaviside) or count > MAX_ORDER or not standard_law(node):
        return None
    if not (form := linear(link.args[0], node.effects)):
        return None
    (law,), centre, spread = node.laws, form.intercept, Abs(form.slope)
    if isinstance(link, Heaviside) and law.symmetric and (chance := law.cdf(centre / spread)) is not None:
        return Rewrite(chance, f"the distribution function of {law.title}", (varies(form.slope),))
    if isinstance(law, Cauchy) and isinstance(link, atan) and count == 1:
        return Rewrite(atan(centre / (1 + spread)), "a sum of Cauchy variables is Cauchy")
    if isinstance(law, Bridge) and isinstance(link, expit) and spread == 1:
        rate, p = law.parameters["phi"], Dummy()
        # expit**(k + 1) is expit**k less a k-th of its slope, and p = expit(phi x) has p' = phi p (1 - p).
        mean = p
        for k in range(1, count):
            mean = sympy.expand(mean - rate * p * (1 - p) * mean.diff(p) / k)
        reason = (
            "a logistic error plus a bridge effect is logistic"
            if count == 1
            else "differentiating the bridge identity"
        )
        return Rewrite(sympy.collect(mean, p).xreplace({p: expit(rate * centre)}), reason)
    return None


@rule("latent variable")
def latent_integral(node: Expectation) -> Rewrite | None:
    """The same identities, integrated for log(1 + exp(x)) and differentiated for the Cauchy density."""
    if not isinstance(law := standard_law(node), Bridge | Cauchy):
        return None
    base, exponent = node.integrand.as_base_exp()
    x = _root(base - 1) if exponent == -1 else softplus_argument(node.integrand)
    if x is None or not (form := linear(x, node.effects)):
        return None
    if isinstance(law, Bridge) and exponent == 1 and Abs(form.slope) == 1:
        rate = law.parameters["phi"]
        return Rewrite(log(1 + exp(rate * form.intercept)) / rate, "integrating the bridge identity")
    if isinstance(law, Cauchy) and exponent == -1:
        scale = 1 + Abs(form.slope)
        return Rewrite(scale / (scale**2 + form.intercept**2), "a sum of Cauchy variables is Cauchy")
    return None


def _root(square: Expr) -> Expr | None:
    """An x whose square this is."""
    roots = [factor.as_base_exp() for factor in Mul.make_args(square)]
    if not all(count.is_even or base.is_positive for base, count in roots):
        return None
    return Mul(*(base ** (count / 2) for base, count in roots))


@rule("probability integral")
def own_distribution(node: Expectation) -> Rewrite | None:
    """F(b) is uniform for the distribution function F of b, so powers of F and 1 - F are a beta integral."""
    law, effect = node.laws[0], node.effects[0]
    if not node.integrand.has(Phi, expit):
        return None
    spread = law.matrix[0][0] if isinstance(law, Normal) else S.One
    if isinstance(law, Normal) and len(node.effects) == 1:
        link, z = Phi, (effect - law.centre[0]) / sympy.sqrt(spread)
    elif isinstance(standard_law(node), Logistic):
        link, z = expit, effect
    else:
        return None
    share = Symbol(effect.name, positive=True)
    if share == effect or spread == 0:
        return None
    found = (own for own in node.integrand.atoms(link) if own.has(effect))
    sides = {
        own: side
        for own in found
        for sign, side in ((1, share), (-1, 1 - share))
        if is_zero(own.args[0] - sign * z)
    }
    if (integrand := node.integrand.xreplace(sides)).has(effect):
        return None
    reason, conditions = "the distribution function of an effect is uniform", (varies(spread, True),)
    shapes = {share: S.One, 1 - share: S.One}
    for base, count in (factor.as_base_exp() for factor in Mul.make_args(integrand)):
        if base not in shapes or depends(count, [share]):
            uniform = Expectation(integrand, Beta.build([share], S.One, S.One))
            return Rewrite(uniform, reason, conditions) if integrand.has(log) and link is Phi else None
        shapes[base] += count
    a, b = shapes.values()
    value = 1 / (a * b) if 1 in (a, b) else apply(gamma, a) * apply(gamma, b) / apply(gamma, a + b)
    return Rewrite(
        value, reason, (*conditions, Condition(sympy.And(a > 0, b > 0), "the power is not integrable"))
    )
