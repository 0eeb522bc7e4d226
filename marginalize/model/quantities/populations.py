"""Distributions of covariates, and averages of quantities over them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sympy import Basic, Expr, S
from sympy.logic.boolalg import Boolean

from marginalize.derivation import Derivation, Provisos, derive, state
from marginalize.errors import ModelError
from marginalize.model.effects import Laws, averaged, effect_names, used_by
from marginalize.model.range_checks import stated
from marginalize.model.row_averages import in_rows, over_rows, read_table
from marginalize.model.structure import Structure
from marginalize.model.validity import for_all
from marginalize.model.vectors import split_columns
from marginalize.model.wording import listed
from marginalize.render.phrases import Phrase
from marginalize.symbolic.building import names_in, substitute, symbol
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.expressions import declared_symbols, is_sequence, items_of
from marginalize.symbolic.laws import Discrete
from marginalize.symbolic.laws.vector import with_vectors
from marginalize.symbolic.nodes.expectation import independent_laws
from marginalize.symbolic.nodes.row_table import RowTable


@dataclass(frozen=True)
class Population:
    """A distribution of covariates that is independent of the effects: laws, weighted rows, or neither."""

    laws: Laws = ()
    table: RowTable | None = None
    vectors: Mapping[str, Expr] = field(default_factory=dict)  # in terms of the table's columns

    @classmethod
    def read(cls, over: Any, weights: Any, names: Collection[str], uses: Sequence[Basic]) -> Population:
        """`names` are those that may be averaged over, and `uses` show which of them are vectors."""
        if hasattr(over, "items"):
            over, vectors = split_columns(over, uses)
            return cls((), read_table(over, {*names, *names_in(*vectors.values())}, weights), vectors)
        if weights is not None:
            raise ModelError(
                "weights go with rows of data: give those as a DataFrame or a mapping of columns"
            )
        if over is None:
            return cls()
        laws = independent_laws(items_of(over) if is_sequence(over) else [over], *map(symbol, names))
        return cls(with_vectors(laws, *uses))

    @property
    def covariates(self) -> tuple[str, ...]:
        if self.table is None:
            return effect_names(self.laws)
        entries = names_in(*self.vectors.values())
        return *self.vectors, *(name for name in self.table.columns if name not in entries)

    def average(self, expr: Expr) -> Expr:
        if self.table is None:
            return averaged(expr, self.laws)
        return over_rows(substitute(expr, self.vectors) if self.vectors else expr, self.table)

    def requirements(self, given: Sequence[Condition]) -> list[Condition]:
        if self.table is not None:
            return in_rows([own.substituted(self.vectors) for own in given], self.table)
        strict = [requirement for requirement in given if requirement.existence]
        # A quantity's range is asked of its average: a law may reach covariates at which it is left.
        ranges = [
            replace(bound, holds=self._on_average(bound.holds)) for bound in given if not bound.existence
        ]
        return [
            *for_all([*strict, *ranges], self.laws),
            *(own for law in self.laws for own in law.requirements()),
        ]

    def provisos(self, given: Provisos, problem: Expr) -> Provisos:
        """The provisos of a quantity, for its average."""
        if self.table is not None:
            corners = tuple(self.requirements(given.corners))
            return replace(replace(given, corners=()).mapped(self.average), corners=corners)
        # Under a continuous law, a kink or a pole at one value of a covariate has probability zero.
        finite = tuple(law for law in self.laws if isinstance(law, Discrete))
        others = tuple(law for law in self.laws if law not in finite)
        kinks = (own for own in given.corners if not used_by(own.holds, others))
        return Provisos(
            tuple(self.average(own) for own in given.premises if given.is_derivative or not problem.has(own)),
            tuple(self.average(own) for own in given.operations if not used_by(own, others)),
            tuple(for_all(kinks, finite)),
            given.is_derivative,
        )

    def _on_average(self, holds: Boolean) -> Boolean:
        if not (holds.is_Relational and used_by(holds, self.laws)):
            return holds
        return stated(derive(averaged(holds.lhs - holds.rhs, self.laws)), holds.func, S.Zero)

    def names(self, given: frozenset[str]) -> frozenset[str]:
        return given.difference(self.covariates) | names_in(*self.laws)

    @property
    def notes(self) -> tuple[str, ...]:
        names = listed(self.covariates)
        if self.table is not None:
            return (f"It averages over {self.table.size:,} distinct rows of {names}, each by its weight.",)
        return (f"It averages over the law of {names}, independently of the effects.",) if names else ()


def average(model: Structure, quantity: Derivation, over: Any, weights: Any = None) -> Derivation:
    if not isinstance(quantity, Derivation):
        raise ModelError(f"average takes a quantity such as model.mean(), not {type(quantity).__name__}")
    population = Population.read(over, weights, quantity.names, [own.holds for own in quantity.requirements])
    if not population.covariates:
        raise ModelError("average needs a law or rows of the covariates to average over")
    subject, solved = quantity.subject, state(quantity)
    return derive(
        population.average(quantity.problem),
        replace(
            subject,
            quantity=Phrase.of(subject.quantity, f", averaged over {listed(population.covariates)}"),
            notation=subject.notation and Phrase.of(r"\mathrm{E}_X\bigl[", subject.notation, r"\bigr]"),
            laws=subject.laws + population.laws,
            notes=subject.notes + population.notes,
        ),
        requirements=population.requirements(quantity.requirements),
        names=population.names(solved.names),
        declared={**declared_symbols(*population.laws), **solved.declared},
        rules=solved.rules,
        provisos=population.provisos(solved.provisos, quantity.problem),
    )
