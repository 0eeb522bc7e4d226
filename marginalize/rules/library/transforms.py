"""Rules that read an expectation off a law's moments or generating functions."""

from collections.abc import Callable
from functools import cache

import sympy
from sympy import Add, Dummy, Expr, Mul, S, atan, cos, exp, log, sin

from marginalize.rules.library.gaussian import mean_and_variance, normal_law
from marginalize.rules.library.structure import standard_law
from marginalize.rules.rule import Rewrite, rule
from marginalize.rules.terms import merge_exponentials, split_product, split_sum
from marginalize.symbolic.building import exponential, substitute
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.functions import phi
from marginalize.symbolic.laws import Law, Normal
from marginalize.symbolic.laws.base import MAX_LOGARITHMS
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.polynomials import depends, linear, polynomial


def _central_moments(law: Normal) -> Callable[[tuple[int, ...]], Expr]:
    """Isserlis' recursion: pair one factor with each of the others."""

    @cache
    def moment(powers: tuple[int, ...]) -> Expr:
        if sum(powers) % 2 or not any(powers):
            return S(1 - sum(powers) % 2)
        first = next(i for i, count in enumerate(powers) if count)
        rest = tuple(count - (i == first) for i, count in enumerate(powers))
        return Add(
            *(
                count * law.matrix[first][j] * moment(tuple(c - (i == j) for i, c in enumerate(rest)))
                for j, count in enumerate(rest)
                if count and law.matrix[first][j] != 0
            )
        )

    return moment


@rule("moments")
def moments(node: Expectation) -> Rewrite | None:
    if polynomial(node.integrand, node.effects) is None:
        return None
    if law := normal_law(node.laws):
        shifts = {b.name: b + m for b, m in zip(law.effects, law.centre, strict=True) if m != 0}
        coefficients = polynomial(substitute(node.integrand, shifts), law.effects)
        if coefficients is None or (len(law.effects) > 3 and max(map(sum, coefficients), default=0) > 6):
            return None
        moment = _central_moments(law)
        value = Add(*(coefficient * moment(powers) for powers, coefficient in coefficients.items()))
        if linear(node.integrand, node.effects):
            return Rewrite(value, "expectation is linear" if shifts else "the random part has mean zero")
        return Rewrite(value, "the moments of the normal law")
    if not (only := standard_law(node)):
        return None
    terms, conditions = [], []
    for (order,), coefficient in sorted((polynomial(node.integrand, node.effects) or {}).items()):
        if (found := only.moment(order) if order else (S.One, S.true)) is None:
            return None
        terms.append(coefficient * found[0])
        conditions = [Condition(found[1], f"{only.title} has no moment of order {order}")]
    return Rewrite(Add(*terms), f"the moments of {only.title}", tuple(conditions))


@rule("characteristic function")
def characteristic_function(node: Expectation) -> Rewrite | None:
    sinusoid = node.integrand
    if not isinstance(sinusoid, sin | cos):
        return None
    if not (form := linear(sinusoid.args[0], node.effects)):
        return _quadratic_phase(sinusoid, node)
    if law := normal_law(node.laws):
        mean, variance = mean_and_variance(form, law)
        return Rewrite(sinusoid.func(mean) * exp(-variance / 2), "the normal characteristic function")
    if not standard_law(node) or not (found := node.laws[0].characteristic(form.slope)):
        return None
    modulus, phase = found
    reason = f"the characteristic function of {node.laws[0].title}"
    return Rewrite(modulus * sinusoid.func(form.intercept + phase), reason)


def _quadratic_phase(sinusoid: Expr, node: Expectation) -> Rewrite | None:
    """A sinusoid in a quadratic of one normal effect: complete the square, and take modulus and angle."""
    law, (effect, *others) = normal_law(node.laws), node.effects
    if not law or others or polynomial(sinusoid.args[0], [effect], 2) is None:
        return None
    level, slope, curvature = (
        substitute(sinusoid.args[0].diff(effect, n), {effect.name: law.centre[0]}) for n in range(3)
    )
    variance = law.matrix[0][0]
    stretch = 1 + (curvature * variance) ** 2
    damping = slope**2 * variance / (2 * stretch)
    angle = level + atan(curvature * variance) / 2 - damping * curvature * variance
    return Rewrite(sinusoid.func(angle) * exp(-damping) / sympy.root(stretch, 4), "completing the square")


def as_power(expr: Expr, effect: Expr) -> tuple[Expr, Expr] | None:
    """(c, p) with expr = c W**p, where W is a positive effect itself, and otherwise its exponential."""
    coefficient, factors = split_product(expr, [effect])
    order = S.Zero
    for factor in factors:
        base, exponent = factor.as_base_exp()
        if effect.is_positive and base == effect and not depends(exponent, [effect]):
            order += exponent
        elif not effect.is_positive and base is S.Exp1 and (form := linear(exponent, [effect])):
            coefficient, order = coefficient * exponential(form.intercept), order + form.slope
        else:
            return None
    return coefficient, order


@rule("generating function")
def generating_function(node: Expectation) -> Rewrite | None:
    """E[W**p exp(-s W)], times a polynomial in log W, which is a derivative in p."""
    if isinstance(node.laws[0], Normal) or not standard_law(node):
        return None
    (law,), (effect,) = node.laws, node.effects
    logarithm = Dummy(real=True) if effect.is_positive else effect
    integrand = node.integrand.rewrite(phi, exp).xreplace(
        {log(effect): logarithm} if effect.is_positive else {}
    )
    exponent, factors = merge_exponentials(Mul.make_args(integrand))
    fixed, terms = split_sum(sympy.expand_mul(exponent, deep=False), [effect, logarithm])
    order, rate, weight, multiplier = S.Zero, S.Zero, exponential(fixed), S.One
    for term in terms:
        if (form := linear(term, [logarithm])) and not depends(form.at([S.One]), [effect]):
            order, weight = order + form.slope, weight * exponential(form.intercept)
        elif (found := as_power(term, effect)) and found[1] == 1 and not depends(found[0], [logarithm]):
            rate -= found[0]
        else:
            return None
    for factor in factors:
        if not depends(factor, [logarithm]) and (found := as_power(factor, effect)):
            weight, order = weight * found[0], order + found[1]
        else:
            multiplier *= factor
    variables = list(dict.fromkeys([logarithm, effect]))
    if (coefficients := polynomial(multiplier, variables)) is None:
        return None
    values, conditions = [], []
    for (logs, *extra), coefficient in coefficients.items():
        if not (result := _transform(law, order + sum(extra), rate, logs)):
            return None
        values.append(coefficient * result[0])
        conditions.append(Condition(result[1], f"the integrand outgrows a tail of {law.title}"))
    kind = (
        "Laplace transform"
        if rate != 0
        else "moments"
        if effect.is_positive
        else "moment generating function"
    )
    # Under a law on the whole line, the variable of the transform is the effect's exponential.
    whose = f"`exp({effect.name})` under " if rate != 0 and not effect.is_positive else ""
    return Rewrite(weight * Add(*values), f"the {kind} of {whose}{law.title}", tuple(conditions))


def _transform(law: Law, order: Expr, rate: Expr, logs: int) -> tuple[Expr, Expr] | None:
    if not logs:
        return law.transform(order, rate)
    p = Dummy("log order", real=True)
    if (
        logs > MAX_LOGARITHMS
        or not (found := law.transform(p, rate))
        or found[0].has(sympy.besselk, sympy.hyper)
    ):
        return None
    return substitute(found[0].diff(p, logs), {p.name: order}), substitute(found[1], {p.name: order})
