"""The chance that the link takes the mean outside the family's range."""

from __future__ import annotations

import warnings
from functools import lru_cache
from typing import TYPE_CHECKING

from sympy import Expr, S

from marginalize.derivation import Derivation
from marginalize.errors import MarginalizeError
from marginalize.model.effects import averaged, with_signs
from marginalize.model.pooling import derive_pooled
from marginalize.model.wording import maths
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
