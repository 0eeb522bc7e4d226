"""The probabilities of responses in the population."""

from typing import Any

import sympy
from sympy import Add, Expr, S

from marginalize.derivation import Derivation, derive
from marginalize.errors import ModelError
from marginalize.model.effects import averaged
from marginalize.model.families import Ordinal
from marginalize.model.links import UNIT
from marginalize.model.structure import Structure
from marginalize.render.phrases import Phrase
from marginalize.symbolic.building import names_in
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.expressions import declared_symbols, to_expr
from marginalize.symbolic.record import Target
from marginalize.symbolic.whole import is_whole

MAX_TERMS = 200  # in a cumulative probability of counts


def _outcome(model: Structure, k: Any) -> Expr:
    value = to_expr(k)
    if names_in(value).intersection(model.effects) or (
        value.is_number and not (value.is_Integer and value >= 0)
    ):
        raise ModelError(f"k must be a whole number from 0, or a name for one, not {k!r}")
    return value


def _mass(model: Structure, k: Expr) -> Expr:
    family = model.family
    if k == 0:
        return averaged(model.given.zero_mass, model.random)
    if not family.discrete:
        raise ModelError(f"a {family.name} response is continuous: only 0 can have a probability")
    if (possible := family.possible(k)) is S.false:
        return S.Zero
    if isinstance(family, Ordinal) and not k.is_number:
        categories = [(_mass(model, S(j)), sympy.Eq(k, j)) for j in range(len(family.cuts) + 1)]
        return sympy.Piecewise(*categories, (0, True))
    # The density of a symbol does not cover 0 where that is a case apart, nor a k above a symbol n.
    apart = not k.is_number and (model.zero is not None or family.is_binary)
    zero = [(_mass(model, S.Zero), sympy.Eq(k, 0))] if apart else []
    mass = averaged(model.given.density(k), model.random)
    return sympy.Piecewise(*zero, (mass, True if possible == (k >= 0) else possible), (0, True))


def _derive(model: Structure, problem: Expr, k: Expr, words: str, relation: str) -> Derivation:
    quantity = Phrase.of(f"probability that `Y` {words} ", k)
    subject = model.subject(quantity, Phrase.of(rf"\Pr(Y {relation} ", k, ")"), target=Target.POPULATION)
    required = [
        *model.population_requirements,
        *model.density_requirements,
        *(Condition(holds, "k must be a whole number from 0") for holds in (k >= 0, is_whole(k))),
        *model.range_check.possible(problem, UNIT, "this probability"),
    ]
    return model.derive(problem, subject, required, model.names | names_in(k))


def probability(model: Structure, k: Any) -> Derivation:
    value = _outcome(model, k)
    return _derive(model.declaring(declared_symbols(k)), _mass(model, value), value, "=", "=")


def cumulative_probability(model: Structure, k: Any) -> Derivation:
    k, family, given = _outcome(model, k), model.family, model.given
    if not family.discrete:
        raise ModelError(f"a {family.name} response is not discrete, so its probabilities cannot be summed")
    if not k.is_number:
        raise ModelError(f"a cumulative probability is a sum up to k, so k must be a number, not {k}")
    if (k >= family.mean_range[1]) is S.true:
        problem = S.One
    elif isinstance(family, Ordinal):
        below = model.link.inverse(family.cuts[k] - model.predictor)
        problem = averaged(given.extra + given.kept * below, model.random)
    elif k >= MAX_TERMS:
        raise ModelError(f"this would sum {k + 1:,} probabilities: the limit is {MAX_TERMS}")
    else:
        problem = Add(*(_mass(model, S(j)) for j in range(k + 1)))
    return _derive(model, problem, k, "is at most", r"\le")


def out_of_range(model: Structure) -> Derivation:
    subject = model.subject(
        "probability that the link leaves the family's range",
        r"\Pr(\mu \text{ out of range})",
        target=Target.POPULATION,
    )
    chance, required = model.range_check.chance, model.requirements
    return derive(chance, subject, requirements=required, names=model.names, declared=model.declared)
