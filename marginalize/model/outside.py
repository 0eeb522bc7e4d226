"""The chance that the link takes the mean outside the family's range."""

from __future__ import annotations

import warnings
from functools import lru_cache
from typing import TYPE_CHECKING

from sympy import Expr, S

from marginalize.derivation import Derivation, derive
from marginalize.errors import MarginalizeError
from marginalize.model.effects import averaged, with_signs
from marginalize.model.pooling import derive_pooled
from marginalize.model.wording import maths
from marginalize.symbolic.building import substitute, symbol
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
    return derive_pooled(
        _problem(model), subject, requirements=model.requirements, names=model.names, declared=model.declared
    )


@lru_cache(maxsize=32)
def _sentence(model: GLMM) -> str:
    if _problem(model) == 0 or (chance := out_of_range(model)).result == 0:
        return ""
    amount = maths(chance.result) if chance.is_closed_form else "given by out_of_range()"
    if not chance.inputs:
        try:
            if not (found := chance.reference(digits=4)).value:
                return ""
            amount = str(found)
        except MarginalizeError as error:
            amount += f" ({error})"
    low, high = (str(end).replace("oo", "infinity") for end in model.family.linked_range)
    return (
        f"The {model.link.name} link takes the mean outside the {model.family.name} family's range, "
        f"{low} to {high}, with probability {amount}; the formulas count those clusters as they stand."
    )


def report(model: GLMM) -> list[str]:
    """A note with that probability, unless it is zero. Arrays carry no notes, so it is a warning too."""
    if sentence := _sentence(model):
        warnings.warn(sentence.replace("`", ""), RangeWarning, stacklevel=5)
    return [sentence] if sentence else []


def in_range(model: GLMM, mu: Expr, reason: str) -> list[Condition]:
    """The requirement that a linked value, or an average of them, is one that the family allows."""
    (low, high), (least, most) = model.family.linked_range, model.link.range
    bounds = ([mu >= low] if low > least else []) + ([mu <= high] if high < most else [])
    return [Condition(bound, reason) for bound in bounds]


def on_average(model: GLMM) -> list[Condition]:
    """Some clusters may be out of range, but a population's mean that is out of range is refused."""
    if not (sentence := _sentence(model)):
        return []
    mean = derive(averaged(model.given.linked.mu, model.random), requirements=model.requirements)
    if not mean.is_closed_form or mean.conditions:
        return []
    plain = substitute(mean.result, {name: symbol(name) for name in mean.names})
    said = sentence.partition(";")[0].replace("`", "")
    return in_range(model, plain, f"the population's mean is impossible. {said}")
