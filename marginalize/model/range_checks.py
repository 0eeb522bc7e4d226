"""The chance that the link takes the mean outside the family's range, and the values that this rules out."""

from __future__ import annotations

import warnings
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import sympy
from sympy import Expr, S
from sympy.logic.boolalg import Boolean

from marginalize.derivation import Derivation, derive
from marginalize.errors import MarginalizeError
from marginalize.model.effects import averaged, with_signs
from marginalize.model.links import Range
from marginalize.render.phrases import Phrase
from marginalize.symbolic.building import unsigned
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.record import Target

if TYPE_CHECKING:
    from marginalize.model.glmm import GLMM


class RangeWarning(UserWarning):
    """For some clusters the link gives a value that the family does not allow."""


def _problem(model: GLMM) -> Expr:
    outside = model.link.outside(model.predictor, model.family.linked_range)
    return S.Zero if with_signs(outside, model.random) == 0 else averaged(outside, model.random)


def out_of_range(model: GLMM) -> Derivation:
    """The probability that a cluster's linked value is not a real number in the family's range."""
    subject = model.subject(
        "probability that the link leaves the family's range",
        r"\Pr(\mu \text{ out of range})",
        target=Target.POPULATION,
    )
    return derive(
        _problem(model), subject, requirements=model.requirements, names=model.names, declared=model.declared
    )


@lru_cache(maxsize=32)
def _finding(model: GLMM) -> Phrase | None:
    """A clause that gives the probability, unless that is zero."""
    if _problem(model) == 0 or (chance := out_of_range(model)).result == 0:
        return None
    amount = unsigned(chance.result) if chance.is_closed_form else "given by out_of_range()"
    if not chance.inputs:
        try:
            if not (found := chance.reference(digits=4)).value:
                return None
            amount = str(found)
        except MarginalizeError as error:
            amount = Phrase.of(amount, f" ({error})")
    if model.is_internal:
        return Phrase.of(leaves_range(model), " for some clusters")
    return Phrase.of(leaves_range(model), " with probability ", amount)


def leaves_range(model: GLMM) -> str:
    low, high = (str(end).replace("oo", "infinity") for end in model.family.linked_range)
    return (
        f"The {model.link.name} link takes the mean outside the {model.family.name} family's range, "
        f"{low} to {high},"
    )


def report(model: GLMM) -> list[str]:
    """A note with that probability, unless it is zero. Arrays carry no notes, so it is a warning too."""
    if model.is_internal or not (finding := _finding(model)):
        return []
    note = Phrase.of(finding, "; the formulas count those clusters as they stand.")
    warnings.warn(note.replace("`", ""), RangeWarning, stacklevel=5)
    return [note]


def in_range(model: GLMM, mu: Expr, reason: str) -> list[Condition]:
    """The requirement that one cluster's linked value is one that the family allows."""
    return [Condition(relation(mu, end), reason) for relation, end in _limits(_passable(model))]


def _passable(model: GLMM) -> Range:
    """The family's range, open at an end that the link cannot pass."""
    (low, high), (least, most) = model.family.linked_range, model.link.range
    return low if low > least else -S.Infinity, high if high < most else S.Infinity


def _limits(allowed: Range) -> list[tuple[Any, Expr]]:
    pairs = zip((sympy.Ge, sympy.Le), allowed, strict=True)
    return [(relation, end) for relation, end in pairs if not end.is_infinite]


def stated(value: Derivation, relation: Any, end: Expr) -> Boolean:
    """A bound on a value. It gives way where the value does not exist, so that this is the error reported."""
    excuses = [sympy.Not(unsigned(condition.holds)) for condition in value.conditions]
    return sympy.Or(*excuses, relation(unsigned(value.result), end))


def possible(model: GLMM, problem: Expr, allowed: Range, what: str) -> list[Condition]:
    """Some clusters may be out of range, but a value that they make impossible is refused."""
    if not (finding := _finding(model)):
        return []
    value = derive(problem, requirements=model.requirements)
    reason = f"{what} is impossible. {finding}".replace("`", "")
    return [Condition(stated(value, *limit), reason, existence=False) for limit in _limits(allowed)]


def possible_mean(model: GLMM, mu: Expr) -> list[Condition]:
    """`possible`, for an average of linked values."""
    return possible(model, mu, _passable(model), "the population's mean")
