"""Fractional powers, whose expectations are gamma and hypergeometric functions."""

import sympy
from sympy import Abs, Expr, Heaviside, Max, Mul, S, Tuple, gamma, hyper, pi, sqrt

from marginalize.rules.gaussian import mean_and_variance, normal_law, varies
from marginalize.rules.rule import Rewrite, rule
from marginalize.rules.structure import over, standard_law
from marginalize.rules.terms import depends, is_zero, linear
from marginalize.rules.transforms import as_power
from marginalize.symbolic.building import apply, power
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.expectation import Expectation
from marginalize.symbolic.functions import Phi
from marginalize.symbolic.laws import Beta, Gamma, LogGamma


def _without(product: Expr, factor: Expr) -> Expr:
    # Dividing would not do: SymPy leaves x**(a - b) * x**(b - a) as it is.
    return Mul(*(other for other in Mul.make_args(product) if other != factor))


def _hyper(above: list[Expr], below: list[Expr], z: Expr) -> Expr:
    return S.One if z == 0 else hyper(Tuple(*above), Tuple(*below), z)


@rule("Mellin")
def normal_power(node: Expectation) -> Rewrite | None:
    """E|X|**r, E[sign(X) |X|**r] and E[Max(X, 0)**r] for normal X, by Kummer's function."""
    powers = [f for f in Mul.make_args(node.integrand) if f.is_Pow and isinstance(f.base, Abs | Max)]
    if len(powers) != 1 or not (law := normal_law(node.laws)):
        return None
    (base, r), rest = powers[0].args, _without(node.integrand, powers[0])
    if (
        depends(r, law.effects)
        or r.is_Integer
        or (isinstance(base, Max) and (base.args[:-1] != (0,) or not r.is_positive))
    ):
        return None
    x = base.args[-1]
    if not (form := linear(x, law.effects)):
        return None
    # The weights of the even and the odd part, from the other factor's value on each side of zero.
    sides = [S.One, S.One]
    for factor in Mul.make_args(rest) if rest != 1 else ():
        inner = factor.args[0] if isinstance(factor, Heaviside | sympy.sign) else factor
        direction = 1 if is_zero(inner - x) else -1 if is_zero(inner + x) else 0
        if not direction:
            return None
        r += inner is factor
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
    conditions = Condition(r > -1, "the pole at zero is not integrable"), varies(variance, True)
    return Rewrite(value, "a fractional moment of the normal law", conditions)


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
    height = apply(gamma, shape + S.Half) / (apply(gamma, shape) * sqrt(2 * pi))
    chance = S.Half + a * height * _hyper([S.Half, shape + S.Half], [3 * S.Half], -(a**2) / 2)
    condition = Condition(moment[1], "the pole at zero is not integrable")
    return Rewrite(
        weight[0] * moment[0] * chance,
        "a normal over the root of a gamma variable is Student t",
        (condition,),
    )


@rule("tilt")
def beta_weight(node: Expectation) -> Rewrite | None:
    """A power of 1 - w is absorbed into a beta law."""
    if len(node.effects) > 1 or not isinstance(law := node.laws[0], Beta):
        return None
    for factor in Mul.make_args(node.integrand):
        base, q = factor.as_base_exp()
        if base == 1 - law.effect and not depends(q, law.effects):
            a, b = law.parameters.values()
            moment, holds = Beta.build(law.effects, b, a).transform(q, S.Zero)
            rest = _without(node.integrand, factor)
            condition = Condition(
                holds, "the pole at 1 is not integrable", existence=bool(as_power(rest, law.effect))
            )
            return Rewrite(
                moment * over(rest, [Beta.build(law.effects, a, b + q)]), "a beta integral", (condition,)
            )
    return None
