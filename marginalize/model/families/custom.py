"""A family given by the user's own formulas."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

from sympy import Basic, Expr, S, Tuple
from sympy.logic.boolalg import Boolean

from marginalize.errors import ModelError
from marginalize.model.families.base import Family
from marginalize.model.links import MU, REAL, Linked, Range, read_range
from marginalize.render.phrases import Phrase
from marginalize.symbolic.building import names_in, substitute, symbol
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.expressions import to_expr


class Custom(Family):
    """Custom(variance, mean="mu", range=(None, None)): moments as expressions in the linked value `mu`.

    Any other name is a parameter of the model. `range` is where `mu` must lie.
    """

    name = "custom"
    keywords = ("variance", "mean", "range")
    defaults: ClassVar[Mapping[str, Any]] = {"mean": "mu", "range": REAL}

    def read(self, keyword: str, value: Any) -> Basic:
        return Tuple(*read_range(value)) if keyword == "range" else to_expr(value)

    @property
    def title(self) -> Phrase:
        # The model may have a name mu of its own, whose value must not take this one's place.
        variance, mean = (value.xreplace({MU: symbol("`mu")}) for value in self.values[:2])
        return Phrase.of("of mean ", mean, " and variance ", variance)

    def convention(self, mu: Expr) -> str:
        return "Here `mu` is the inverse link of the predictor."

    @property
    def names(self) -> frozenset[str]:
        return super().names - {MU.name}

    def substituted(self, values: Mapping[str, Expr]) -> Self:
        if MU.name in names_in(*(value for name, value in values.items() if name in self.names)):
            raise ModelError("a parameter of a custom family cannot be named mu")
        return super().substituted(values)

    def requirements(self) -> Iterator[Condition]:
        # The part of the variance that holds mu is the user's word; a factor in front of it can be checked.
        dispersion, shape = self.values[0].as_independent(MU, as_Add=False)
        if shape in (1, MU) or shape.is_nonnegative:
            signed = shape == MU and self.linked_range[0] < 0
            yield self.require(S.true if signed else dispersion >= 0, "the variance must not be negative")

    @property
    def linked_range(self) -> Range:
        return self.values[2].args

    @property
    def mean_range(self) -> Range:
        return self.linked_range if self.values[1] == MU else REAL

    def mean(self, at: Linked) -> Expr:
        return substitute(self.values[1], {MU.name: at.mu})

    def variance(self, at: Linked) -> Expr:
        return substitute(self.values[0], {MU.name: at.mu})

    def possible(self, y: Expr) -> Boolean:
        return S.true

    def zero_mass(self, at: Linked) -> Expr:
        return self.density(S.Zero, at)
