"""The probabilities of responses in the population."""

from typing import Any

import numpy as np
import sympy
from sympy import Add, Expr, S

from marginalize.derivation import Derivation, derive
from marginalize.errors import ModelError
from marginalize.model.effects import averaged
from marginalize.model.families import Ordinal
from marginalize.model.families.counts import Truncated
from marginalize.model.range_checks import only_where
from marginalize.model.row_averages import over_rows
from marginalize.model.structure import Structure
from marginalize.render.phrases import Phrase
from marginalize.symbolic.building import names_in, symbol
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.expressions import declared_symbols, to_expr
from marginalize.symbolic.nodes.row_table import RowTable
from marginalize.symbolic.record import Target
from marginalize.symbolic.whole import is_whole

_SUMMED = 8  # so few probabilities are summed, as each may have a closed form
MAX_TERMS = 5000  # in the sum for a family whose distribution function is no standard one


def _outcome(model: Structure, k: Any) -> Expr:
    value = to_expr(k)
    if names_in(value).intersection(model.effects) or (
        value.is_number and not (value.is_Integer and value >= 0)
    ):
        raise ModelError(f"k must be a whole number from 0, or a name for one, not {k!r}")
    return value


def _over_clusters(model: Structure, chance: Expr) -> Expr:
    return averaged(only_where(model.range_check.inside, chance), model.random)


def _mass(model: Structure, k: Expr) -> Expr:
    family = model.family
    if k == 0:
        return _over_clusters(model, model.given.zero_mass)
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
    mass = _over_clusters(model, model.given.density(k))
    return sympy.Piecewise(*zero, (mass, True if possible == (k >= 0) else possible), (0, True))


def _derive(model: Structure, problem: Expr, k: Expr, words: str, relation: str) -> Derivation:
    quantity = Phrase.of(f"probability that `Y` {words} ", k)
    subject = model.subject(quantity, Phrase.of(rf"\Pr(Y {relation} ", k, ")"), target=Target.POPULATION)
    required = [
        *model.population_requirements,
        *model.density_requirements,
        *(Condition(holds, "k must be a whole number from 0") for holds in (k >= 0, is_whole(k))),
    ]
    return model.derive(problem, subject, required, model.names | names_in(k))


def probability(model: Structure, k: Any) -> Derivation:
    value = _outcome(model, k)
    return _derive(model.declaring(declared_symbols(k)), _mass(model, value), value, "=", "=")


def cumulative_probability(model: Structure, k: Any) -> Derivation:
    value = _outcome(model, k)
    if not model.family.discrete:
        raise ModelError(
            f"a {model.family.name} response is not discrete, so its probabilities cannot be summed"
        )
    return _derive(
        model.declaring(declared_symbols(k)), _cumulative(model, value), value, "is at most", r"\le"
    )


def _cumulative(model: Structure, k: Expr) -> Expr:
    family, given, whole = model.family, model.given, _over_clusters(model, S.One)
    if (is_all := k >= family.mean_range[1]) is S.true:
        return whole
    if isinstance(family, Ordinal):
        if not k.is_number:
            cases = [(_cumulative(model, S(j)), sympy.Eq(k, j)) for j in range(len(family.cuts))]
            return sympy.Piecewise(*cases, (whole, True))
        below = model.link.inverse(family.cuts[k] - model.predictor)
        return _over_clusters(model, given.extra + given.kept * below)
    if k.is_number and k < _SUMMED:
        return Add(*(_mass(model, S(j)) for j in range(k + 1)))
    if (above := family.above(k, given.linked)) is not None:
        part = _over_clusters(model, given.extra + given.kept * (1 - above))
        # For truncated counts the two would cancel exactly at 0.
        zero = [(_mass(model, S.Zero), sympy.Eq(k, 0))] * isinstance(family, Truncated)
        return sympy.Piecewise((whole, is_all), *zero, (part, True))
    if not k.is_number:
        raise ModelError(
            f"for the {family.name} family this is a sum up to k, so k must be a number, not {k}"
        )
    if k > MAX_TERMS:
        raise ModelError(f"this would sum {int(k) + 1:,} probabilities: the limit for k is {MAX_TERMS:,}")
    j = model.unused_name("j")
    table = RowTable.merged({j: np.arange(1.0, int(k) + 1)})
    part = _mass(model, S.Zero) + k * over_rows(_over_clusters(model, given.density(symbol(j))), table)
    return sympy.Piecewise((whole, is_all), (part, True))


def out_of_range(model: Structure) -> Derivation:
    subject = model.subject(
        "probability that the link leaves the family's range",
        r"\Pr(\mu_b \text{ out of range})",
        target=Target.POPULATION,
    )
    chance, required = model.range_check.chance, model.requirements
    return derive(chance, subject, requirements=required, names=model.names, declared=model.declared)
