"""Arguments that read a link as the distribution function of an independent latent error."""

from collections.abc import Sequence

from sympy import Abs, Expr, Heaviside, Mul, S, Symbol, atan, log, pi, sqrt

from marginalize.rules.arguments.case import Case, Lines, standard_normal
from marginalize.rules.library.canonical import softplus_argument
from marginalize.rules.library.gaussian import normal_law
from marginalize.symbolic.functions import OwenT, Phi, Phi2, expit
from marginalize.symbolic.laws import Bridge, Cauchy, Law, Logistic, Normal
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.shown import AtMost, Integral
from marginalize.symbolic.polynomials import Linear, bilinear, dot, linear, whole_power
from marginalize.symbolic.record import ArgumentLine, Definition

_TOTAL = "the law of total probability"


def _probability(lefts: Sequence[Expr], rights: Sequence[Expr], *laws: Law) -> Expr:
    return Expectation(Mul(*map(AtMost, lefts, rights)), *laws)


def _sums(names: Sequence[Symbol], values: Sequence[Expr]) -> tuple[Definition, ...]:
    return tuple(Definition(name.name, value, "") for name, value in zip(names, values, strict=True))


def orthant(case: Case) -> Lines:
    """Each Phi brings a standard normal error, Phi2 two correlated ones, and a step none."""
    node, law = case.node, normal_law(case.node.laws)
    if isinstance(node.integrand, Phi2):
        *limits, rho = node.integrand.args
        smooth = [True, True]
    else:
        links = [
            base for base, count in map(whole_power, Mul.make_args(node.integrand)) for _ in range(count)
        ]
        if not all(isinstance(link, Phi | Heaviside) for link in links):
            return
        links.sort(key=lambda link: not isinstance(link, Phi))
        limits, smooth, rho = [link.args[0] for link in links], [isinstance(f, Phi) for f in links], S.Zero
    forms = [form for limit in limits if (form := linear(limit, node.effects))]
    if not law or len(forms) < len(limits):
        return
    errors, size = case.new("Z", sum(smooth)), range(len(forms))
    noise = [[S(int(smooth[i])) if i == j else rho for j in size] for i in size]
    laws = list(map(standard_normal, errors)) if rho == 0 else [Normal.of(errors, [S.Zero] * 2, noise)]
    if errors:
        steps = Mul(*map(Heaviside, limits[len(errors) :]))
        given = Expectation(_probability(errors, limits, *laws) * steps, *node.laws)
        yield ArgumentLine(given, "independent of the effects" if not errors[1:] else "all independent")
    lefts = [(errors[i] if smooth[i] else 0) - dot(forms[i].slopes, law.effects) for i in size]
    rights = [form.intercept for form in forms]
    yield ArgumentLine(_probability(lefts, rights, *laws, *node.laws), _TOTAL if errors else "")
    centre = [form.intercept - form.at(law.centre) for form in forms]
    cov = [[noise[i][j] + bilinear(forms[i].slopes, law.matrix, forms[j].slopes) for j in size] for i in size]
    if errors or forms[1:]:
        sums = case.new("W", len(forms))
        value = _probability(sums, rights, Normal.of(sums, centre, cov))
        yield ArgumentLine(value, variables=_sums(sums, lefts))
    if len(forms) == 2 and case.value.has(OwenT):
        h, k = (forms[i].at(law.centre) / sqrt(cov[i][i]) for i in size)
        yield ArgumentLine(Phi2(h, k, cov[0][1] / (sqrt(cov[0][0]) * sqrt(cov[1][1]))), "standardising")
        yield case.hence("Owen's formula for the bivariate normal")
    else:
        yield case.hence("standardising" if len(forms) < 3 else "Sheppard's formula for each pair")


def _linked(case: Case) -> tuple[Expr, int, Linear] | None:
    link, count = whole_power(case.node.integrand)
    form = linear(link.args[0], case.node.effects) if isinstance(link, expit | atan) else None
    return (link, count, form) if form else None


def convolution(case: Case) -> Lines:
    """The error less the effect has the error's own law, at a wider scale."""
    law, (effect, *_) = case.node.laws[0], case.node.effects
    if not (found := _linked(case)) or found[1] > 1:
        return
    (link, _, form), (error,), (total,) = found, case.new("varepsilon"), case.new("W")
    kind: type[Law]
    if isinstance(law, Bridge) and isinstance(link, expit):
        kind, scale, stretch, shift = Logistic, 1 / law.parameters["phi"], S.One, S.Zero
    elif isinstance(law, Cauchy) and isinstance(link, atan):
        kind, scale, stretch, shift = Cauchy, 1 + Abs(form.slope), pi, -pi / 2
    else:
        return
    own, left = kind.build([error], S.Zero, S.One), error - form.slope * effect
    given = Expectation(_probability([error], link.args, own), law)
    yield ArgumentLine(stretch * given + shift, "independent of the effects")
    yield ArgumentLine(stretch * _probability([left], [form.intercept], own, law) + shift, _TOTAL)
    value = stretch * _probability([total], [form.intercept], kind.build([total], S.Zero, scale)) + shift
    yield ArgumentLine(value, "multiplying the characteristic functions", _sums([total], [left]))
    yield case.hence("its distribution function")


def bridge_power(case: Case) -> Lines:
    if isinstance(law := case.node.laws[0], Bridge) and (found := _linked(case)) and found[1] > 1:
        link, count, _ = found
        lower = link ** (count - 1)
        value = Expectation(lower, law) - Expectation(lower * (1 - link), law)
        yield ArgumentLine(value, "the second term is a multiple of the first one's slope in the predictor")
        yield case.hence()


def bridge_integral(case: Case) -> Lines:
    node, w = case.node, case.variable
    x = softplus_argument(node.integrand) if isinstance(node.integrand, log) else None
    if isinstance(law := node.laws[0], Bridge) and x is not None and (form := linear(x, node.effects)):
        weight, ends = Logistic.build([w], S.Zero, S.One), (-S.Infinity, form.intercept)
        inner = Expectation(expit(w + form.slope * law.effect), law)
        yield ArgumentLine(Integral(inner, *ends, weight), "the integrand is an integral of expit")
        yield ArgumentLine(Integral(expit(law.parameters["phi"] * w), *ends, weight), "the bridge identity")
        yield case.hence("integrating")
