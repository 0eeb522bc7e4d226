"""Arguments that integrate against the normal density."""

import sympy
from sympy import Add, DiracDelta, Mul, S, cos, exp, pi, sin, sqrt

from marginalize.rules.arguments.case import Case, Lines, integral, standard_normal, standardised
from marginalize.rules.library.gaussian import mean_and_variance, normal_law
from marginalize.rules.library.structure import over
from marginalize.rules.terms import merge_exponentials, split_product
from marginalize.symbolic.building import exponential, substitute
from marginalize.symbolic.functions import expit, phi
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.polynomials import linear, polynomial, whole_power
from marginalize.symbolic.record import ArgumentLine


def completing_the_square(case: Case) -> Lines:
    if not (found := standardised(case)):
        return
    integrand, law, change = found
    (w,), densities = law.effects, [f for f in Mul.make_args(integrand) if isinstance(whole_power(f)[0], phi)]
    if densities:
        # The rule absorbs one density at a time.
        density = whole_power(densities[0])[0]
        exponent, rest = -(density.args[0] ** 2) / 2, integrand / density / sqrt(2 * pi)
    else:
        whole, factors = merge_exponentials(Mul.make_args(integrand))
        exponent = Add(*(term for term in Add.make_args(whole) if polynomial(term, [w], 2) is not None))
        rest = Mul(exponential(whole - exponent), *factors)
    if (terms := polynomial(exponent, [w], 2)) is None:
        return
    level, slope, bend = (terms.get((power,), S.Zero) for power in range(3))
    precision, scale = 1 - 2 * bend, 1 / sqrt(2 * pi)
    yield ArgumentLine(scale * integral([rest, exp(exponent - w**2 / 2)], law), variables=(change,))
    # A number would be multiplied into the square.
    square = Mul(-precision / 2, (w - slope / precision) ** 2)
    outside = exponential(level + slope**2 / (2 * precision))
    yield ArgumentLine(outside * integral([scale, rest, exp(square)], law), "completing the square")
    if rest.has(w):
        yield case.hence("the weight is again a normal density")
    else:
        yield case.hence("a normal density integrates to 1" if precision == 1 else "the normal integral")


def tilting(case: Case) -> Lines:
    """For several effects, and an exponent that is linear in them."""
    exponent, factors = merge_exponentials(Mul.make_args(case.node.integrand))
    if exponent != 0 and (law := normal_law(case.node.laws)) and (form := linear(exponent, law.effects)):
        mean, variance = mean_and_variance(form, law)
        weighted = Mul(exponential(exponent - mean - variance / 2), *factors)
        value = exponential(mean + variance / 2) * Expectation(weighted, *case.node.laws)
        yield ArgumentLine(value, "the exponential now has mean 1")
        yield case.hence("on completing the square, that weight only shifts the normal means")


def stein(case: Case) -> Lines:
    node, law = case.node, normal_law(case.node.laws)
    bases = (whole_power(factor)[0] for factor in Mul.make_args(node.integrand))
    base, form = next(((b, form) for b in bases if (form := linear(b, node.effects))), (None, None))
    if not (law and form):
        return
    rest, mean = node.integrand / base, form.at(law.centre)
    first, centred = mean * over(rest, node.laws), sympy.expand_mul(base - mean)
    if mean != 0:
        yield ArgumentLine(first + over(centred * rest, node.laws), "centring the linear factor")
    if case.value.has(DiracDelta):
        yield case.hence("Stein's lemma, as the slope of a step is a delta")
        return
    if not (found := standardised(case)):
        if mean != 0:
            yield case.hence("Stein's lemma: integrating by parts in each effect")
        return
    _, unit, change = found
    constant, factors = split_product(substitute(centred * rest, {change.name: change.value}), unit.effects)
    yield ArgumentLine(first + constant * integral([*factors, phi(*unit.effects)], unit), variables=(change,))
    w = unit.effects[0].name
    yield case.hence(f"Stein's lemma: by parts, as `phi({w})` has the derivative `-{w}*phi({w})`")


def jump(case: Case) -> Lines:
    if case.node.integrand.has(DiracDelta) and (found := standardised(case)):
        integrand, law, change = found
        yield ArgumentLine(integral([integrand, phi(*law.effects)], law), variables=(change,))
        yield case.hence("the delta picks out the density at the jump")


def wave(case: Case) -> Lines:
    integrand, law = case.node.integrand, normal_law(case.node.laws)
    if law and isinstance(integrand, sin | cos) and (form := linear(integrand.args[0], law.effects)):
        (mean, variance), (z,) = mean_and_variance(form, law), case.new("Z")
        even = Expectation(cos(sqrt(variance) * z), standard_normal(z))
        yield ArgumentLine(integrand.func(mean) * even, "the addition formula, whose odd term has mean 0")
        yield case.hence()


def reflection(case: Case) -> Lines:
    """The mirror image is about the point where the argument of the link is zero, or else about the mean."""
    node, law = case.node, normal_law(case.node.laws)
    effect, centre = node.effects[0], law.centre[0] if law else S.Zero
    links = sorted(node.integrand.atoms(expit), key=sympy.default_sort_key)
    if not (form := linear(links[0].args[0] if links else effect - centre, [effect])):
        return
    power = sympy.cancel(2 * form.at([centre]) / mean_and_variance(form, law)[1]) if law else S.Zero
    if not power.is_Integer or not (law or form.intercept == 0):
        return
    mirror = substitute(node.integrand, {effect.name: -effect - 2 * form.intercept / form.slope})
    both = Expectation(node.integrand + mirror * exponential(-power * form.at([effect])), *node.laws)
    why = "weighted by the ratio of their densities" if power else "which has the same law"
    yield ArgumentLine(both / 2, f"averaging with the mirror image, {why}")
    yield case.hence("the terms combine")
