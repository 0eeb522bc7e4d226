"""What a derivation records for its reader: the subject, and the steps."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from sympy import Expr

from marginalize.symbolic.building import substitute
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.laws import Law


class Target(StrEnum):
    """Whose value a prediction is."""

    POPULATION = "population-averaged"
    CONDITIONAL = "conditional on given effects"
    ZERO = "at b = 0"


@dataclass(frozen=True)
class Definition:
    """A named part of a formula, such as the fixed predictor. `name` is plain, like "eta" or "v"."""

    name: str
    value: Expr
    meaning: str


@dataclass(frozen=True)
class Subject:
    """What a derivation is of. All but `notation` is plain text, which renderers escape."""

    quantity: str = "expectation"
    target: Target | None = None
    notation: str | None = None  # LaTeX for the left-hand side, written by the package, never by users
    approximation: str | None = None  # the name of the approximation, where the value is not exact
    link: str | None = None
    family: str | None = None
    predictor: Expr | None = None
    laws: tuple[Law, ...] = ()
    definitions: tuple[Definition, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        title = self.quantity
        if self.target:
            title = f"{self.target} {title}" if self.target is Target.POPULATION else f"{title} {self.target}"
        return f"{title} ({self.approximation} approximation)" if self.approximation else title

    def substituted(self, values: Mapping[str, Expr]) -> "Subject":
        return replace(
            self,
            predictor=None if self.predictor is None else substitute(self.predictor, values),
            laws=tuple(law.substituted(values) for law in self.laws),
            definitions=tuple(replace(d, value=substitute(d.value, values)) for d in self.definitions),
        )


@dataclass(frozen=True)
class Step:
    """One rule's rewriting of `before` to `after`, which turned the whole quantity into `result`."""

    rule: str
    before: Expr
    after: Expr
    result: Expr
    reason: str  # plain text, short enough to stand beside an equation
    conditions: tuple[Condition, ...] = ()
    definitions: tuple[Definition, ...] = ()
    bookkeeping: bool = False  # a reader can follow without it

    def substituted(self, values: Mapping[str, Expr]) -> "Step":
        return replace(
            self,
            before=substitute(self.before, values),
            after=substitute(self.after, values),
            result=substitute(self.result, values),
            conditions=tuple(own.substituted(values) for own in self.conditions),
            definitions=tuple(replace(own, value=substitute(own.value, values)) for own in self.definitions),
        )

    def __str__(self) -> str:
        return f"{self.rule}: {self.before} = {self.after} ({self.reason})"


@dataclass(frozen=True, repr=False)
class Record:
    """`problem` equals `result` by way of `steps`, wherever the `conditions` hold.

    The `requirements` say which parameter values make a model at all. Symbols are matched by name: those
    in `result` and `steps` may carry signs that the requirements imply.
    """

    subject: Subject
    problem: Expr
    result: Expr
    steps: tuple[Step, ...]
    conditions: tuple[Condition, ...]
    requirements: tuple[Condition, ...]
