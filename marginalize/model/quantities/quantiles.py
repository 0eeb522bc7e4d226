"""The distribution of the clusters' means: its quantiles, and the share below a level."""

from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

import sympy
from sympy import Add, Expr, Heaviside, S, cot, log, pi, sin, sqrt

from marginalize.derivation import Derivation
from marginalize.errors import ModelError
from marginalize.model.effects import (
    Laws,
    averaged,
    effect_names,
    fixed_part,
    linear_form,
    normal_moments,
    used_by,
)
from marginalize.model.families import Custom
from marginalize.model.links import Linked
from marginalize.model.structure import Structure
from marginalize.render.phrases import Phrase
from marginalize.symbolic.building import names_in, substitute, symbol
from marginalize.symbolic.conditions import Condition, undecided
from marginalize.symbolic.expressions import declared_symbols, to_expr
from marginalize.symbolic.laws import Bridge, Cauchy, Discrete, Laplace, Law, Logistic, Normal, Uniform
from marginalize.symbolic.nodes.root import Root

MAX_POINTS = 30  # of discrete effects, for a quantile


def share_below(model: Structure, level: Any) -> Derivation:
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
        "share of clusters with a mean up to a level",
        Phrase.of(r"\Pr\{\mathrm{E}(Y \mid b) \le ", bound, r"\}"),
    )
    return model.declaring(declared_symbols(level)).derive(problem, subject)


def _free(model: Structure, value: Any) -> Expr:
    expr = to_expr(value)
    if captured := names_in(expr).intersection(model.effects):
        raise ModelError(f"{min(captured)} is an effect, so it cannot serve as a level")
    return expr


def mean_quantile(model: Structure, p: Any) -> Derivation:
    share, mean = _free(model, p), model.given.mean
    model, laws = model.declaring(declared_symbols(p)), used_by(mean, model.random)
    inside = Condition((share > 0) & (share < 1), "p must lie strictly between 0 and 1")
    required = undecided([*model.population_requirements, inside])
    notation = Phrase.of("Q_{", share, r"}\{\mathrm{E}(Y \mid b)\}")

    def derived(problem: Expr, mu: Expr, *notes: str) -> Derivation:
        reason = f"this quantile lies outside the {model.family.name} family's range: see out_of_range()"
        subject = model.subject("quantile of the cluster means", notation, notes=notes)
        return model.derive(problem, subject, [*required, *model.range_check.in_range(mu, reason)])

    if laws and all(isinstance(law, Discrete) for law in laws):
        return derived(*(_discrete_quantile(part, laws, share) for part in (mean, model.given.linked.mu)))
    eta = _predictor_quantile(model.predictor, laws, share)
    fixed, root = fixed_part(model.predictor, model.effects), symbol(model.unused_name("q", share))
    below = averaged(Heaviside(root - (model.predictor - fixed), 1), laws)
    quantile = fixed + Root(below - share, root) if eta is None else eta
    at = replace(model.given, linked=Linked(model.link, quantile))
    if names_in(at.mean).intersection(model.effects):
        raise _no_quantile("effects in the zero part or the dispersion move the mean too")
    if not model.link.increasing or (isinstance(model.family, Custom) and mean != model.given.linked.mu):
        raise _no_quantile("the mean is not known to rise with the predictor")
    if eta is not None:
        return derived(at.mean, at.linked.mu, "The mean rises with the predictor, so it keeps its quantiles.")
    note = f"The mean rises with the predictor, whose random part has the quantile `{root}`."
    return derived(at.mean, at.linked.mu, note)


def _no_quantile(why: str) -> ModelError:
    return ModelError(f"the quantile has no formula, since {why}: share_below(level) gives its inverse")


def _predictor_quantile(predictor: Expr, laws: Laws, p: Expr) -> Expr | None:
    """The predictor's quantile, where it has a formula."""
    laws = used_by(predictor, laws)
    if not (form := linear_form(predictor, effect_names(laws))):
        return None
    if len(laws) == 1 and (symmetric := _symmetric_quantile(laws[0], p)):
        (slope,), (centre, deviation) = form[1].values(), symmetric
        return form[0] + slope * centre + abs(slope) * deviation
    if not all(isinstance(law, Normal) for law in laws):
        return None
    centre, variance = normal_moments(predictor, laws, "the quantile")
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
