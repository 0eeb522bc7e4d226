"""Fractional powers, whose expectations are gamma and hypergeometric functions."""

import sympy
from sympy import Abs, Add, Dummy, Expr, Heaviside, Max, Mul, S, Tuple, exp, gamma, hyper, log, pi, sqrt

from marginalize.rules.library.gaussian import mean_and_variance, normal_law, varies
from marginalize.rules.library.structure import over, standard_law
from marginalize.rules.library.transforms import as_power
from marginalize.rules.rule import Rewrite, rule
from marginalize.rules.terms import is_zero, merge_exponentials, split_product
from marginalize.symbolic.building import apply, exponential, power, substitute
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.functions import Phi, phi, pt
from marginalize.symbolic.kinks import KINKS
from marginalize.symbolic.laws import Beta, Gamma, InverseGaussian, LogGamma, Normal
from marginalize.symbolic.laws.base import MAX_LOGARITHMS
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.polynomials import depends, linear, whole_power


def _without(product: Expr, factor: Expr) -> Expr:
    # Dividing would not do: SymPy leaves x**(a - b) * x**(b - a) as it is.
    return Mul(*(other for other in Mul.make_args(product) if other != factor))


def _hyper(above: list[Expr], below: list[Expr], z: Expr) -> Expr:
    return S.One if z == 0 else hyper(Tuple(*above), Tuple(*below), z)


@rule("Mellin")
def normal_power(node: Expectation) -> Rewrite | None:
    """E|X|**r, E[sign(X) |X|**r] and E[Max(X, 0)**r] for normal X, by Kummer's function."""
    factors = Mul.make_args(node.integrand)
    stepped = [f.args[0] for f in factors if isinstance(f, Heaviside)]
    powers = [f for f in factors if f.is_Pow and (isinstance(f.base, Abs | Max) or f.base in stepped)]
    if len(powers) != 1 or not (law := normal_law(node.laws)):
        return None
    (base, r), rest = powers[0].args, _without(node.integrand, powers[0])
    if depends(r, law.effects) or r.is_Integer or (isinstance(base, Max) and base.args[:-1] != (0,)):
        return None
    x = base.args[-1] if isinstance(base, Abs | Max) else base
    if not (form := linear(x, law.effects)):
        return None
    reaches = Condition(r > 0, "the power of zero is not zero", existence=False)
    # The weights of the even and the odd part, from the other factor's value on each side of zero.
    sides = [S.One, S.One]
    for factor in Mul.make_args(rest) if rest != 1 else ():
        inner = factor.args[0] if isinstance(factor, Heaviside | sympy.sign) else factor
        direction = 1 if is_zero(inner - x) else -1 if is_zero(inner + x) else 0
        if not direction:
            return None
        r += int(inner is factor)
        values = [S(side) if inner is factor else factor.func(side) for side in (direction, -direction)]
        sides = [side * value for side, value in zip(sides, values, strict=True)]
    above, below = sides[0], S.Zero if isinstance(base, Max) else sides[1]
    mean, variance = mean_and_variance(form, law)
    sd, z = sqrt(variance), -(mean**2) / (2 * variance)
    even = apply(gamma, (r + 1) / 2) * _hyper([-r / 2], [S.Half], z)
    odd = sqrt(2) * mean / sd * apply(gamma, r / 2 + 1) * _hyper([(1 - r) / 2], [3 * S.Half], z)
    value = (
        power(sd, r)
        * power(S(2), r / 2)
        / sqrt(pi)
        * ((above + below) / 2 * even + (above - below) / 2 * odd)
    )
    finite = reaches if isinstance(base, Max) else Condition(r > -1, "the pole at zero is not integrable")
    return Rewrite(value, "a fractional moment of the normal law", (finite, varies(variance, True)))


@rule("Mellin")
def robit(node: Expectation) -> Rewrite | None:
    """E[W**p Phi(a sqrt(W))] for a gamma W is a Student t distribution function."""
    links = [factor for factor in Mul.make_args(node.integrand) if isinstance(factor, Phi)]
    if len(links) != 1 or not isinstance(law := standard_law(node), Gamma | LogGamma):
        return None
    inside, weight = as_power(links[0].args[0], law.effect), as_power(node.integrand / links[0], law.effect)
    if not inside or inside[1] != S.Half or not weight or not (moment := law.transform(weight[1], S.Zero)):
        return None
    a, shape = inside[0], law.parameters["shape"] + weight[1]
    chance = pt(a * sqrt(shape), 2 * shape)
    condition = Condition(moment[1], "the pole at zero is not integrable")
    return Rewrite(
        weight[0] * moment[0] * chance,
        "a normal over the root of a gamma variable is Student t",
        (condition,),
    )


@rule("tilt")
def beta_weight(node: Expectation) -> Rewrite | None:
    """A power of 1 - w is absorbed into a beta law, and its logarithm is that of a mirrored effect."""
    if len(node.effects) > 1 or not isinstance(law := node.laws[0], Beta):
        return None
    w, (a, b) = law.effect, law.parameters.values()
    if node.integrand.has(log(w / (1 - w))) and not node.integrand.has(*KINKS):
        value = node.integrand.xreplace({log(w / (1 - w)): log(w) - log(1 - w)})
        return Rewrite(Expectation(value, law), "the logarithm of a quotient", bookkeeping=True)
    if node.integrand.has(log(1 - w)) and not node.integrand.has(log(w)):
        mirrored = substitute(node.integrand, {w.name: 1 - w})
        return Rewrite(over(mirrored, [Beta.build(law.effects, b, a)]), "1 - w has the mirrored beta law")
    for factor in Mul.make_args(node.integrand):
        base, q = factor.as_base_exp()
        if base == 1 - law.effect and not depends(q, law.effects):
            moment, holds = Beta.build(law.effects, b, a).transform(q, S.Zero)
            rest = _without(node.integrand, factor)
            condition = Condition(
                holds, "the pole at 1 is not integrable", existence=bool(as_power(rest, law.effect))
            )
            return Rewrite(
                moment * over(rest, [Beta.build(law.effects, a, b + q)]), "a beta integral", (condition,)
            )
    return None


@rule("Mellin")
def absolute_power(node: Expectation) -> Rewrite | None:
    """E[|c b|**r log|c b|**n] under a centred law. The logarithms are derivatives in r."""
    law, effect = node.laws[0], node.effects[0]
    centred = isinstance(law, Normal) and len(node.effects) == 1 and law.centre[0] == 0
    if not (centred or standard_law(node)) or not node.integrand.has(Abs, log):
        return None
    scale = sqrt(law.matrix[0][0]) if isinstance(law, Normal) else S.One
    p, r, weight, logarithms = Dummy(real=True), S.Zero, S.One, []
    for factor in Mul.make_args(node.integrand):
        base, count = whole_power(factor)
        is_log = isinstance(base, log)
        if not (found := _as_absolute(base.args[0] if is_log else factor, effect, scale)):
            return None
        if is_log:
            logarithms += [found] * count
        else:
            weight, r = weight * found[0], r + found[1]
    least = int(isinstance(law, Normal))  # without a logarithm, `normal_power` takes any mean
    if not least <= len(logarithms) <= MAX_LOGARITHMS or not (moment := law.absolute_moment(p)):
        return None
    value = moment[0]
    for coefficient, order in logarithms:
        value = log(coefficient) * value + order * value.diff(p)
    condition = Condition(moment[1], f"{law.title} has no such absolute moment").substituted({p.name: r})
    value = weight * substitute(value, {p.name: r}) if condition.holds is not S.false else S.Zero
    return Rewrite(value, f"an absolute moment of {law.title}", (condition,))


def _as_absolute(expr: Expr, effect: Expr, scale: Expr) -> tuple[Expr, Expr] | None:
    """(c, r) with expr = c |z|**r, where the effect is scale z."""
    constant, factors = split_product(expr, [effect])
    base, r = Mul(*factors).as_base_exp()
    if depends(r, [effect]) or not (isinstance(base, Abs) or r.is_even):
        return None
    form = linear(base.args[0] if isinstance(base, Abs) else base, [effect])
    return (constant * power(Abs(form.slope) * scale, r), r) if form and form.intercept == 0 else None


@rule("Mellin")
def euler_integral(node: Expectation) -> Rewrite | None:
    """E[w**p (c + d w)**r] for a beta w is Gauss's hypergeometric function."""
    if not isinstance(law := standard_law(node), Beta):
        return None
    for factor in Mul.make_args(node.integrand):
        base, r = factor.as_base_exp()
        line, rest = linear(base, law.effects), as_power(_without(node.integrand, factor), law.effect)
        if (
            line
            and line.intercept != 0
            and rest
            and not depends(r, law.effects)
            and whole_power(factor)[1] == 1
        ):
            (a, b), (weight, p) = law.parameters.values(), rest
            moment, finite = law.transform(p, S.Zero)
            value = power(line.intercept, r) * _hyper([-r, a + p], [a + b + p], -line.slope / line.intercept)
            positive = sympy.And(line.intercept > 0, line.at([S.One]) > 0)
            conditions = (
                Condition(sympy.And(finite, positive), "the integrand has a zero or a pole", existence=False),
            )
            return None if r == 1 else Rewrite(weight * moment * value, "Euler's integral", conditions)
    return None


@rule("Mellin")
def reciprocal_exponent(node: Expectation) -> Rewrite | None:
    """E[w**p exp(-s w - t/w)] for a gamma or inverse Gaussian w is a modified Bessel function."""
    if not isinstance(law := standard_law(node), Gamma | LogGamma | InverseGaussian):
        return None
    exponent, factors = merge_exponentials(Mul.make_args(node.integrand.rewrite(phi, exp)))
    rates, rest = {1: S.Zero, -1: S.Zero}, Mul(*factors)
    for term in Add.make_args(exponent):
        if (found := as_power(term, law.effect)) and found[1] in rates:
            rates[found[1]] -= found[0]
        else:
            rest *= exponential(term)
    if rates[-1] == 0 or not (weight := as_power(rest, law.effect)):
        return None
    (s, t), shape = rates.values(), law.parameters["shape"]
    if isinstance(law, InverseGaussian):
        mean = law.parameters["mean"]
        s, t, order = s + shape / (2 * mean**2), t + shape / 2, weight[1] - S.Half
        constant = sqrt(shape / (2 * pi)) * exponential(shape / mean)
    else:
        s, order, constant = s + 1, shape + weight[1], 1 / apply(gamma, shape)
    value = 2 * power(t / s, order / 2) * sympy.besselk(order, 2 * sqrt(s * t))
    condition = Condition(sympy.And(s > 0, t > 0), "the exponential does not decay", existence=False)
    return Rewrite(weight[0] * constant * value, "the integral for Bessel's K", (condition,))
