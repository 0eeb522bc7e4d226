"""The marginal likelihood of a cluster, and the log-likelihood of a data set with one grouping factor."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import sympy
from sympy import Add, Expr, Mul, S

from marginalize.data.columns import exact_columns, named_columns, pick
from marginalize.derivation import Derivation, derive
from marginalize.errors import ModelError, UndefinedError
from marginalize.model.effects import averaged
from marginalize.model.links import POSITIVE, UNIT
from marginalize.model.row_averages import WRITTEN_OUT, in_rows, over_rows
from marginalize.model.structure import Structure
from marginalize.model.wording import describe
from marginalize.symbolic.building import names_in, substitute, symbol
from marginalize.symbolic.conditions import Condition, undecided
from marginalize.symbolic.expressions import is_sequence, items_of, name_of
from marginalize.symbolic.indicators import indicator
from marginalize.symbolic.nodes.binding import fresh_name
from marginalize.symbolic.nodes.row_table import Columns, RowTable, distinct, exactly
from marginalize.symbolic.record import Subject

Setting = Mapping[str, Expr]


@dataclass(frozen=True)
class Observations:
    """Checked rows of a model's covariates and of the response, whose column is named `y`."""

    model: Structure
    y: str
    columns: Columns

    @classmethod
    def read(cls, model: Structure, data: Any, response: Any) -> Observations:
        given, y = named_columns(data), model.unused_name("y")
        if not is_sequence(response) and name_of(response) in model.names:
            raise ModelError(f"the response {response} is also a name in the model")
        covariates = {name: column for name, column in given.items() if name in model.names}
        read = exact_columns({"the response": pick(given, response), **covariates})
        observations = cls(model, y, {y: read.pop("the response"), **read})
        observations._check_responses()
        return observations

    @property
    def covariates(self) -> list[str]:
        return [name for name in self.columns if name != self.y]

    @property
    def size(self) -> int:
        return len(self.columns[self.y])

    @cached_property
    def requirements(self) -> tuple[Condition, ...]:
        """What each row must satisfy."""
        family, y = self.model.family, symbol(self.y)
        possible = family.possible(y) if self.model.zero is None else family.possible(y) | sympy.Eq(y, 0)
        reason = f"a {family.name} response cannot take that value"
        return Condition(possible, reason), *self.model.density_requirements

    def _check_responses(self) -> None:
        responses, possible = self.columns[self.y], self.requirements[0]
        wrong = responses % 1 != 0 if self.model.family.discrete else np.zeros(self.size, bool)
        if names_in(possible.holds) <= self.columns.keys():
            wrong |= derive(indicator(possible.holds), names=self.columns).evaluate(self.columns) == 0
        if wrong.any():
            row = int(wrong.argmax())
            raise ModelError(f"the response is {float(responses[row]):g} in row {row + 1}: {possible.reason}")

    def setting(self, row: int) -> dict[str, Expr]:
        return {name: sympy.Rational(exactly(c[row : row + 1])[0]) for name, c in self.columns.items()}

    def form(self, row: int) -> int | None:
        """The response, where it decides the density's form: a category, or a zero with extra zeros."""
        y = self.columns[self.y][row]
        return int(y) if self.model.family.ordered or (y == 0 and self.model.zero is not None) else None

    def likelihood(self, settings: Iterable[tuple[Setting, int]]) -> tuple[Expr, list[Condition]]:
        """E[the product of the densities] for rows with their counts, and what those rows require."""
        model, factors, required, laws = self.model, [], [], set()
        for setting, count in settings:
            y = setting[self.y]
            required += [requirement.substituted(setting) for requirement in self.requirements]
            laws.add(tuple(law.substituted(setting) for law in model.random))
            try:
                factors.append(substitute(model.given.density(y), {**setting, self.y: y}) ** count)
            except UndefinedError as error:
                undecided(required)
                raise ModelError(f"the density is undefined at {describe(setting)}: {error}") from None
        if len(laws) > 1:
            raise ModelError("a column that enters the effects' law must be constant within a cluster")
        problem = averaged(_collected(Mul(*factors), model.effects), laws.pop())
        allowed = UNIT if model.family.discrete else POSITIVE
        return problem, [*required, *model.range_check.possible(problem, allowed, "a cluster's likelihood")]

    def written_out(self, rows: Sequence[int]) -> tuple[Expr, list[Condition]]:
        return self.likelihood((self.setting(row), count) for row, count in Counter(rows).items())

    def pooled(
        self, clusters: Sequence[Sequence[int]], counts: Sequence[int]
    ) -> tuple[Expr, list[Condition]]:
        """The summed log-likelihoods of clusters of one form, each a row of one table."""
        members = np.array(clusters)
        taken, columns, settings = {*self.model.names, *self.model.effects}, {}, []
        first: dict[str, Expr] = {}
        for position, rows in enumerate(members.T, 1):
            setting = {}
            for name, column in self.columns.items():
                values = column[rows]
                if np.all(values == values[0]):
                    setting[name] = sympy.Rational(exactly(values[:1])[0])
                elif name != self.y and name in first and np.all(values == column[members[:, 0]]):
                    setting[name] = first[name]
                else:
                    taken.add(own := fresh_name(f"{name}_{position}", taken))
                    columns[own], setting[name] = values, symbol(own)
            first = first or setting
            settings.append((setting, 1))
        each, required = self.likelihood(settings)
        table = RowTable(columns, np.array(counts, float))
        return sum(counts) * over_rows(sympy.log(each), table), in_rows(required, table)

    def derive(self, problem: Expr, subject: Subject, required: Iterable[Condition]) -> Derivation:
        return self.model.derive(problem, subject, required, self.model.names.difference(self.covariates))


def _collected(product: Expr, effects: Sequence[str]) -> Expr:
    """The product with its exponentials as one, in which each function of the effects stands once.

    Then a Poisson cluster with a random intercept costs the same to integrate whatever its size.
    """
    bound = [symbol(name) for name in effects]
    rest, sums = [], defaultdict(list)
    for factor in Mul.make_args(product):
        if not isinstance(factor, sympy.exp):
            rest.append(factor)
            continue
        for term in Add.make_args(factor.exp):
            weight, function = term.as_independent(*bound, as_Add=False)
            if isinstance(function, sympy.exp):
                fixed, random = function.exp.as_independent(*bound, as_Add=True)
                weight, function = weight * sympy.exp(fixed), sympy.exp(random)
            elif function.is_Add:
                fixed, function = function.as_independent(*bound, as_Add=True)
                sums[S.One].append(weight * fixed)
            sums[function].append(weight)
    return Mul(*rest, sympy.exp(Add(*(function * Add(*weights) for function, weights in sums.items()))))


def likelihood(model: Structure, data: Any, response: Any = "y") -> Derivation:
    observations = Observations.read(model, data, response)
    first, code = distinct(observations.columns)
    problem, required = observations.written_out(first[code].tolist())
    note = f"The cluster has {observations.size:,} responses, which are independent given the effects."
    return observations.derive(problem, model.subject("marginal likelihood", "L", notes=[note]), required)


def log_likelihood(model: Structure, data: Any, response: Any = "y", cluster: Any = "id") -> Derivation:
    observations = Observations.read(model, data, response)
    first, code = distinct(observations.columns)
    members = defaultdict(list)
    for label, kind in zip(
        _labels(pick(named_columns(data), cluster), observations.size), code.tolist(), strict=True
    ):
        members[label].append(kind)
    # Sorted rows make identical clusters equal, whatever the order in the data.
    counts = Counter(tuple(first[sorted(kinds)].tolist()) for kinds in members.values())
    by_form = defaultdict(list)
    for rows in counts:
        by_form[tuple(map(observations.form, rows))].append(rows)
    terms, required = [], []
    for clusters in by_form.values():
        if len(clusters) > WRITTEN_OUT:
            parts = [observations.pooled(clusters, [counts[rows] for rows in clusters])]
        else:
            written = map(observations.written_out, clusters)
            parts = [
                (counts[rows] * sympy.log(one), own)
                for rows, (one, own) in zip(clusters, written, strict=True)
            ]
        terms += [term for term, _ in parts]
        required += [requirement for _, own in parts for requirement in own]
    note = f"There are {observations.size:,} responses in {len(members):,} clusters, each with its effects."
    subject = model.subject("marginal log-likelihood", r"\ell", notes=[note])
    return observations.derive(Add(*terms), subject, required)


def _labels(column: Any, size: int) -> list[Any]:
    labels = items_of(column) if is_sequence(column) else [column] * size
    if len(labels) != size:
        raise ModelError(f"there are {len(labels):,} cluster labels for {size:,} responses")
    for row, label in enumerate(labels, 1):
        if is_sequence(label) and not isinstance(label, tuple):
            raise ModelError(f"the cluster label in row {row} is a list: give one grouping factor")
        if label is None or str(label) in ("", "nan", "<NA>", "NaT"):
            raise ModelError(f"the cluster label is missing in row {row}")
    return labels
