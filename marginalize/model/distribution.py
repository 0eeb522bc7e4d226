"""Probabilities of responses, and the distribution of the clusters' means."""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any

import sympy
from sympy import Add, Expr, Heaviside, S, cot, log, pi, sin, sqrt

from marginalize.derivation import Derivation
from marginalize.errors import ModelError
from marginalize.model.effects import Laws, averaged, effect_names, linear_form, normal_moments, used_by
from marginalize.model.families import Custom, Ordinal
from marginalize.model.links import Linked
from marginalize.model.wording import maths
from marginalize.symbolic.building import names_in, substitute
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.expressions import declared_symbols, to_expr
from marginalize.symbolic.laws import Bridge, Cauchy, Discrete, Laplace, Law, Logistic, Uniform
from marginalize.symbolic.record import Target

if TYPE_CHECKING:
    from marginalize.model.glmm import GLMM

MAX_TERMS = 200  # in a cumulative probability of counts
MAX_POINTS = 30  # of discrete effects, for a quantile


def _outcome(k: Any) -> Expr:
    if not (value := to_expr(k)).is_Integer or value < 0:
        raise ModelError(f"k must be a whole number from 0, not {k!r}")
    return value


def _mass(model: GLMM, k: Expr) -> Expr:
    if k == 0:
        return model.given.zero_mass
    if not model.family.discrete:
        raise ModelError(f"a {model.family.name} response is continuous: only 0 can have a probability")
    possible = model.family.possible(k)
    if possible is S.false:
        return S.Zero
    # With a symbol for n, the formula is no probability where n is below k.
    mass = averaged(model.given.density(k), model.random)
    return mass if possible is S.true else sympy.Piecewise((mass, possible), (0, True))


def probability(model: GLMM, k: Any) -> Derivation:
    """P(Y = k) in the population. Ordinal categories count from 0."""
    k = _outcome(k)
    subject = model.subject(f"probability that `Y` = {k}", rf"\Pr(Y = {k})", target=Target.POPULATION)
    return model.derive(averaged(_mass(model, k), model.random), subject)


def cumulative_probability(model: GLMM, k: Any) -> Derivation:
    """P(Y <= k) in the population, for a discrete response."""
    k, family, given = _outcome(k), model.family, model.given
    if not family.discrete:
        raise ModelError(f"a {family.name} response is not discrete, so its probabilities cannot be summed")
    if (k >= family.mean_range[1]) is S.true:
        problem = S.One
    elif isinstance(family, Ordinal):
        below = model.link.inverse(family.cuts[k] - model.predictor)
        problem = averaged(given.extra + given.kept * below, model.random)
    elif k >= MAX_TERMS:
        raise ModelError(f"this would sum {k + 1:,} probabilities: the limit is {MAX_TERMS}")
    else:
        problem = Add(*(averaged(_mass(model, S(j)), model.random) for j in range(k + 1)))
    subject = model.subject(
        f"probability that `Y` is at most {k}", rf"\Pr(Y \le {k})", target=Target.POPULATION
    )
    return model.derive(problem, subject)


def share_below(model: GLMM, level: Any) -> Derivation:
    """The share of clusters whose mean E[Y | b] is at most `level`."""
    bound, link, mean = _free(model, level), model.link, model.given.mean
    scale = mean / model.given.linked.mu  # such as the number of trials
    problem = averaged(Heaviside(bound - mean, 1), model.random)
    is_scaled = scale == 1 or not isinstance(model.family, Custom)
    if (
        is_scaled
        and not used_by(scale, model.random)
        and link.increasing
        and link.forward_formula is not None
    ):
        # On the scale of the predictor the step is linear in the effects, which has a closed form.
        mu, (low, high) = bound / scale, link.range
        ends = [(S.Zero, mu <= low), (S.One, mu >= high)]
        if decided := [value for value, case in ends if case is S.true]:
            problem = decided[0]
        else:
            inside = averaged(Heaviside(link.forward(mu) - model.predictor, 1), model.random)
            problem = sympy.Piecewise(*ends, (inside, True))
    subject = model.subject(
        "share of clusters with a mean up to a level", rf"\Pr\{{\mathrm{{E}}(Y \mid b) \le {maths(bound)}\}}"
    )
    return model.declaring(declared_symbols(level)).derive(problem, subject)


def _free(model: GLMM, value: Any) -> Expr:
    expr = to_expr(value)
    if captured := names_in(expr).intersection(model.effects):
        raise ModelError(f"{min(captured)} is an effect, so it cannot serve as a level")
    return expr


def mean_quantile(model: GLMM, p: Any) -> Derivation:
    """The p-quantile of the clusters' means E[Y | b]: the range from 0.025 to 0.975 shows their spread."""
    share, mean = _free(model, p), model.given.mean
    laws = used_by(mean, model.random)
    if laws and all(isinstance(law, Discrete) for law in laws):
        problem = _discrete_quantile(mean, laws, share)
    else:
        eta = _predictor_quantile(model.predictor, laws, share)
        problem = replace(model.given, linked=Linked(model.link, eta)).mean
        if names_in(problem).intersection(model.effects):
            raise _no_quantile("effects in the zero part or the dispersion move the mean too")
        if not model.link.increasing or (isinstance(model.family, Custom) and mean != model.given.linked.mu):
            raise _no_quantile("the mean is not known to rise with the predictor")
    subject = model.subject(
        "quantile of the cluster means", rf"Q_{{{maths(share)}}}\{{\mathrm{{E}}(Y \mid b)\}}"
    )
    inside = Condition((share > 0) & (share < 1), "p must lie strictly between 0 and 1")
    return model.declaring(declared_symbols(p)).derive(
        problem, subject, [*model.population_requirements, inside]
    )


def _no_quantile(why: str) -> ModelError:
    return ModelError(f"the quantile has no formula, since {why}: share_below(level) gives its inverse")


def _predictor_quantile(predictor: Expr, laws: Laws, p: Expr) -> Expr:
    if ((p > 0) & (p < 1)) is S.false:
        raise ModelError("p must lie strictly between 0 and 1")
    laws = used_by(predictor, laws)
    form = linear_form(predictor, effect_names(laws))
    if form and len(laws) == 1 and (symmetric := _symmetric_quantile(laws[0], p)):
        (slope,), (centre, deviation) = form[1].values(), symmetric
        return form[0] + slope * centre + abs(slope) * deviation
    try:
        centre, variance = normal_moments(predictor, laws, "it")
    except ModelError:
        raise _no_quantile("the predictor's law has none") from None
    return centre + sqrt(2) * sqrt(variance) * sympy.erfinv(2 * p - 1)


def _symmetric_quantile(law: Law, p: Expr) -> tuple[Expr, Expr] | None:
    """The centre of a symmetric law whose quantiles have a formula, and the p-quantile's distance from it."""
    given = law.parameters
    if isinstance(law, Uniform):
        return (given["low"] + given["high"]) / 2, (given["high"] - given["low"]) * (p - S.Half)
    if isinstance(law, Bridge):
        angle = pi * given["phi"]
        return S.Zero, log(sin(angle * p) / sin(angle * (1 - p))) / given["phi"]
    units = {
        Logistic: log(p / (1 - p)),
        Cauchy: -cot(pi * p),
        Laplace: sympy.sign(S.Half - p) * log(2 * sympy.Min(p, 1 - p)),
    }
    return (given["loc"], given["scale"] * units[type(law)]) if type(law) in units else None


def _discrete_quantile(mean: Expr, laws: Any, p: Expr) -> Expr:
    """The least of the means at which their distribution function reaches p."""
    if (count := prod(len(law.points) for law in laws)) > MAX_POINTS:
        raise ModelError(f"the effects take {count:,} values: the limit for a quantile is {MAX_POINTS}")
    names, atoms = effect_names(laws), []
    for choice in product(*(zip(law.weights, law.points, strict=True) for law in laws)):
        values = dict(zip(names, (x for _, point in choice for x in point), strict=True))
        atoms.append((prod(weight for weight, _ in choice), substitute(mean, values)))
    highest = sympy.Max(*(value for _, value in atoms), evaluate=False)
    reached = (
        sympy.Piecewise(
            (value, Add(*(w * Heaviside(value - other, 1) for w, other in atoms)) >= p), (highest, True)
        )
        for _, value in atoms
    )
    return sympy.Min(*reached, evaluate=False)
