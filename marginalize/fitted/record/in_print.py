"""A fit's quantity as a paper shows it: the model in vectors, with the estimates in a table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

from sympy import Expr

from marginalize.derivation import Derivation, described
from marginalize.errors import ModelError
from marginalize.fitted.record.printing import estimate_rows
from marginalize.fitted.record.record import FitRecord
from marginalize.model import GLMM
from marginalize.model.effects import linear_form, read_effects
from marginalize.model.glmm import structure_of
from marginalize.symbolic.building import names_in
from marginalize.symbolic.laws import Normal
from marginalize.symbolic.record import Estimate, Record

_OWN_NAMES = {"x", "beta", "z", "b", "G", "o"}


@dataclass(frozen=True, eq=False)
class FitInPrint:
    """`problem` is what the model's `method` posed for these `arguments`. Work waits until it is shown."""

    fit: FitRecord
    method: str
    arguments: Mapping[str, Any]
    problem: Expr

    @property
    def source(self) -> tuple[str, str]:
        fitter, _, formula = self.fit.source.partition(": ")
        return fitter, formula

    def estimates(self) -> list[Estimate]:
        """The fixed effects first, and under the names of their terms where a formula gave those."""
        rows = sorted(estimate_rows(self.fit), key=lambda row: not row.name.startswith("beta"))
        if not self.source[1]:
            return rows
        return [
            row._replace(name=re.sub("^sd_(.*)", r"sd(\1)", row.name.removeprefix("beta_"))) for row in rows
        ]

    def in_vectors(self, problem: Expr) -> Record | None:
        # Any other argument names covariates or effects, which the vectors hide.
        if problem != self.problem or not all(isinstance(own, Number) for own in self.arguments.values()):
            return None
        try:
            model = _vector_model(self.fit)
            found = model and getattr(model, self.method)(**self.arguments)
        except ModelError:
            return None
        return found if isinstance(found, Record) else None


def in_print(found: Any, fit: FitRecord, method: str, arguments: Mapping[str, Any]) -> Any:
    """What a method of the fit's model returned, with each derivation knowing of the fit."""
    if isinstance(found, dict):
        return {key: in_print(own, fit, method, {"key": key}) for key, own in found.items()}
    if not isinstance(found, Derivation):
        return found
    kept = {
        name: own if isinstance(own, Number) else None
        for name, own in arguments.items()
        if not (name in ("effects", "shared") and read_effects(own, fit.model.random) == fit.model.effects)
    }
    return described(found, replace(found.subject, fit=FitInPrint(fit, method, kept, found.problem)))


def _vector_model(fit: FitRecord) -> GLMM | None:
    """x'beta + z'b, with all the effects in one vector, if that is what the model is."""
    model, parameters = structure_of(fit.model), fit.estimates.keys()
    others = names_in(model.given.extra) | model.link.names | model.family.names
    is_centred = all(isinstance(law, Normal) and not any(law.centre) for law in model.random)
    random = linear_form(model.predictor, model.effects)
    if not (random and is_centred) or others & {*_OWN_NAMES, *model.effects}:
        return None
    fixed = linear_form(random[0], parameters)
    if not fixed or names_in(*random[1].values()) & parameters or names_in(*model.random) - parameters:
        return None
    return GLMM(
        "x'beta + z'b" + " + o" * (fixed[0] != 0),
        link=model.link,
        family=model.family,
        random=Normal("b", cov="G"),
        zero=model.zero,
    )
