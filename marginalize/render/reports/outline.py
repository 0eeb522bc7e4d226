"""What a report says about a record, in any format: its names, its chains of equalities, its conditions."""

from dataclasses import dataclass, replace
from functools import cached_property

import sympy
from sympy import Basic, Derivative, Expr, Symbol

from marginalize.render.arranging import Style, is_stronger, style_of
from marginalize.render.latex.laws import integrals_in
from marginalize.render.reports.chains import Line, Stage, is_variable, outermost, stages
from marginalize.render.reports.naming import Named, Naming, unsigned
from marginalize.symbolic.building import names_in
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.laws import Law
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.record import Record


@dataclass(frozen=True)
class Chain:
    """`left` equals each of the lines. Where `left` is None it is the quantity itself."""

    left: Expr | None
    lines: tuple[Line, ...]


class Outline:
    """A record with its named quantities put in."""

    def __init__(self, record: Record) -> None:
        self.record, self.subject = record, record.subject
        self.steps = [replace(s, before=unsigned(s.before), after=unsigned(s.after)) for s in record.steps]
        predictor = [] if self.subject.predictor is None else [self.subject.predictor]
        parts = [record.problem, record.result, *self.subject.laws, *predictor]
        parts += [part for step in self.steps for part in (step.before, step.after)]
        self.names = {own.name for part in parts for own in part.atoms(Symbol)}
        self.names |= names_in(*(condition.holds for condition in record.requirements))
        style = style_of([unsigned(part) for part in parts], self.laws, *predictor)
        of_steps = [d for step in self.steps for d in step.definitions if not is_variable(d, step)]
        self.named = Naming([*self.subject.definitions, *of_steps], record.result, self.names, style)
        self.integrals = self.named.integrals
        self.style: Style = replace(
            style,
            named=frozenset(definition.symbol.name for definition in self.named.definitions),
            integrals=frozenset(integral.symbol.name for integral in self.integrals),
        )

    @cached_property
    def laws(self) -> tuple[Law, ...]:
        """The declared laws."""
        laws = self.subject.laws or dict.fromkeys(
            law for node in outermost(self.record.problem, Style()) for law in node.laws
        )
        return tuple(map(unsigned, laws))

    @property
    def symbols(self) -> set[str]:
        """Every name whose LaTeX a user may set."""
        return self.names | self.style.named

    @cached_property
    def result(self) -> Expr:
        return self.named(self.record.result).xreplace({i.value: i.symbol for i in self.integrals})

    @cached_property
    def _stages(self) -> list[Stage]:
        start, steps = self.record.problem, self.record.steps
        if any(isinstance(step.before, Derivative) for step in steps):
            # The problem is the derivative by now, so the first step has to tell where it all began.
            first = steps[0]
            if isinstance(first.before, Derivative):
                start = first.before.expr
            else:
                start = first.before if first.after == first.result else first.result
        return stages(unsigned(start), self.steps, unsigned(self.record.result), self.style)

    @cached_property
    def problem(self) -> Expr:
        return self.named(self.written_problem)

    @cached_property
    def written_problem(self) -> Expr:
        """What was asked for, with no named parts. A derivative is left undone."""
        first, *derivatives = self._stages
        problem = first.start
        for stage in derivatives:
            problem = Derivative(problem, stage.by)
        return problem

    @cached_property
    def chains(self) -> list[Chain]:
        first, *derivatives = self._stages
        symbols = self.named.fresh("m", len(first.parts) + bool(derivatives))
        parts = {lines[0].value: name for name, lines in zip(symbols, first.parts, strict=False)}
        chains = [Chain(parts[lines[0].value], lines) for lines in first.parts]
        left = symbols[-1] if derivatives else None
        # Where some parts stay integrals, putting them back in would only repeat them.
        is_finished = parts and not derivatives and self.is_open
        chains.append(
            Chain(left, (Line(first.start.xreplace(parts)), *(() if is_finished else first.lines[1:])))
        )
        if self.is_open and not (parts or derivatives or first.lines[-1].is_verdict):
            chains[-1] = Chain(left, (*chains[-1].lines, Line(first.lines[-1].value, is_verdict=True)))
        for stage in derivatives:
            chains = [Chain(c.left, tuple(line for line in c.lines if not line.is_verdict)) for c in chains]
            left = Derivative(left, stage.by)
            is_last = stage is derivatives[-1]
            chains.append(Chain(None, (Line(left), *stage.lines)) if is_last else Chain(left, stage.lines))
        return [
            Chain(chain.left, tuple(replace(line, value=self.named(line.value)) for line in chain.lines))
            for chain in chains
        ]

    @property
    def integrals_in_steps(self) -> list[Named]:
        return self.integrals if self.chains[-1].lines[-1].is_verdict else []

    @property
    def in_steps(self) -> list[Basic]:
        """Every expression that the steps show."""
        return [*(line.value for c in self.chains for line in c.lines), *(c.holds for c in self.conditions)]

    @property
    def in_result(self) -> list[Basic]:
        """Every expression that the result shows."""
        problem = [] if self.subject.notation else [self.problem]
        return [*problem, self.named(self.record.result), *(c.holds for c in self.conditions)]

    @cached_property
    def conditions(self) -> list[Condition]:
        given = [condition for condition in self.record.conditions if condition.holds is not sympy.false]
        return [
            replace(condition, holds=self.named(condition.holds))
            for condition in given
            if not any(
                is_stronger(other.holds, condition.holds)
                for other in given
                if other.existence == condition.existence
            )
        ]

    @property
    def integrates(self) -> bool:
        return self.written_problem.has(Expectation)

    @property
    def divergence(self) -> str | None:
        """Why the quantity exists for no values at all, if that is so."""
        return next((c.reason for c in self.record.conditions if c.holds is sympy.false), None)

    @property
    def is_open(self) -> bool:
        return bool(integrals_in(self.record.result))
