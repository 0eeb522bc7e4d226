"""Arguments that hold for any law with moments or a density."""

from sympy import Add, Mul, S, exp, log

from marginalize.rules.arguments.case import Case, Lines, integral, standardised
from marginalize.rules.library.gaussian import normal_law
from marginalize.rules.terms import is_zero, split_product
from marginalize.symbolic.building import substitute
from marginalize.symbolic.functions import Phi, expit, phi
from marginalize.symbolic.laws import Beta, Gamma, LogGamma, Uniform
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.shown import merged
from marginalize.symbolic.polynomials import linear, polynomial
from marginalize.symbolic.record import ArgumentLine, Definition

_MAX_TERMS = 6  # in a polynomial that is worth writing out
_KERNELS = {Gamma: "a gamma integral", LogGamma: "a gamma integral", Beta: "a beta integral"}


def moments(case: Case) -> Lines:
    """A polynomial term by term, about the mean if the effects are normal."""
    node, law = case.node, normal_law(case.node.laws)
    centre = law.centre if law else [S.Zero] * len(node.effects)
    shifted = substitute(node.integrand, {b.name: b + m for b, m in zip(node.effects, centre, strict=True)})
    terms = polynomial(shifted, node.effects)
    if linear(node.integrand, node.effects) or not terms or not 1 < len(terms) <= _MAX_TERMS:
        return
    monomials = (
        (weight, Mul(*((b - m) ** n for b, m, n in zip(node.effects, centre, powers, strict=True))))
        for powers, weight in terms.items()
    )
    value = Add(*(weight * (1 if own == 1 else Expectation(own, *node.laws)) for weight, own in monomials))
    yield ArgumentLine(value, "multiplying out")
    yield case.hence()


def against_density(case: Case) -> Lines:
    """The integral itself, which the rule's reason names or evaluates."""
    node, law = case.node, case.node.laws[0]
    if found := standardised(case):
        integrand, law, change = found
        yield ArgumentLine(integral([integrand, phi(*law.effects)], law), variables=(change,))
        yield case.hence()
    elif not node.effects[1:] and law.pdf is not None:
        constant, factors = split_product(merged(node.integrand * law.pdf), law.effects)
        value = constant * integral(factors, law).xreplace({law.effects[0]: case.variable})
        yield ArgumentLine(value, "writing out the density")
        yield case.hence()


def kernel(case: Case) -> Lines:
    """Powers and exponentials join those of the density, which leaves an integral of the same kind."""
    lines, name = list(against_density(case)), _KERNELS.get(type(case.node.laws[0]))
    is_plain = all(isinstance(f, exp) or not f.has(log) for f in Mul.make_args(case.node.integrand))
    yield from [*lines[:-1], case.hence(name)] if lines and name and is_plain else lines


def probability_integral(case: Case) -> Lines:
    links, w = sorted(case.node.integrand.atoms(Phi, expit), key=str), case.variable
    rising = [own for own in links if (form := linear(own.args[0], case.node.effects)) and not form.falls]
    if not links:
        return
    link = rising[0] if rising else links[0].func(-links[0].args[0])
    sides = {own: w if is_zero(own.args[0] - link.args[0]) else 1 - w for own in links}
    value = integral([case.node.integrand.xreplace(sides)], Uniform.build([w], S.Zero, S.One))
    yield ArgumentLine(value, case.reason, (Definition(w.name, link, ""),))
    yield case.hence("a beta integral")
