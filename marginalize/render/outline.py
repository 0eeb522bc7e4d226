"""What a report says about a record, in any format: its names, its chains of equalities, its conditions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import sympy
from sympy import Basic, Derivative, Expr, Rational, Symbol
from sympy.logic.boolalg import Boolean

from marginalize.render.arranging import Style, in_order, style_of
from marginalize.render.chains import Line, Stage, is_variable, outermost, stages
from marginalize.render.names import natural
from marginalize.render.recognising import Recogniser
from marginalize.symbolic.building import names_in, symbol
from marginalize.symbolic.conditions import Condition, PositiveSemidefinite
from marginalize.symbolic.expectation import Expectation, fresh_name
from marginalize.symbolic.functions import RealFunction
from marginalize.symbolic.laws import Law
from marginalize.symbolic.laws.parameters import ROUNDING
from marginalize.symbolic.record import Definition, Record

Node = TypeVar("Node", bound=Basic)
_REPEATS = 3
_MAX_ARGUMENTS = 3  # as in eta(x, z, t); with more covariates the name stands alone


@dataclass(frozen=True)
class Named:
    symbol: Symbol
    value: Expr
    meaning: str = ""
    arguments: tuple[Symbol, ...] = ()


@dataclass(frozen=True)
class Chain:
    """`left` equals each of the lines. Where `left` is None it is the quantity itself."""

    left: Expr | None
    lines: tuple[Line, ...]


def unsigned(node: Node) -> Node:
    """Symbols are matched by name, so the signs that some of them carry are dropped."""
    return node.xreplace({own: symbol(own.name) for own in node.atoms(Symbol)})


class Outline:
    """A record with its named quantities put in."""

    def __init__(self, record: Record) -> None:
        self.record, self.subject = record, record.subject
        self.steps = [
            replace(
                step, before=unsigned(step.before), after=unsigned(step.after), result=unsigned(step.result)
            )
            for step in record.steps
        ]
        predictor = [] if self.subject.predictor is None else [self.subject.predictor]
        parts = [
            record.problem,
            record.result,
            *self.subject.laws,
            *predictor,
            *(s.after for s in self.steps),
        ]
        self.names = {own.name for part in parts for own in part.atoms(Symbol)}
        self.names |= names_in(*(condition.holds for condition in record.requirements))
        style = style_of([unsigned(part) for part in parts], self.laws, *predictor)
        self._taken = set(self.names)
        self._definitions = self._define(style)
        self._recognise = Recogniser({d.symbol: d.value for d in self._definitions})
        self._arguments: dict[Expr, Expr] = {}
        self._name_arguments(style)
        style = replace(style, named=frozenset(d.symbol.name for d in self._definitions))
        self.integrals = self._name_integrals(style)
        self.style: Style = replace(style, integrals=frozenset(i.symbol.name for i in self.integrals))

    def named(self, node: Node) -> Node:
        """The expression in terms of the named quantities."""
        return self._recognise(unsigned(node)).xreplace(self._arguments)

    @cached_property
    def laws(self) -> tuple[Law, ...]:
        """The declared laws, where the quantity involves them."""
        laws = self.subject.laws or dict.fromkeys(
            law for node in outermost(self.record.problem, Style()) for law in node.laws
        )
        return tuple(map(unsigned, laws))

    def _fresh(self, stem: str, count: int = 1) -> list[Symbol]:
        """New symbols: the stem alone for one, and numbered for several."""
        taken = self._taken | {stem} if count > 1 else self._taken
        found = []
        for _ in range(count):
            found.append(fresh_name(stem, taken))
            taken.add(found[-1])
        self._taken.update(found)
        return list(map(symbol, found))

    def _define(self, style: Style) -> list[Named]:
        """The definitions that save the reader something, each value once and each name once."""
        by_value: dict[Expr, Definition] = {}
        of_steps = [d for step in self.steps for d in step.definitions if not is_variable(d, step)]
        for definition in (*self.subject.definitions, *of_steps):
            value = unsigned(definition.value)
            if value.free_symbols and (value.atoms(sympy.Add) or value.atoms(sympy.Function)):
                by_value.setdefault(value, definition)
        stems = [definition.name for definition in by_value.values()]
        symbols = {stem: iter(self._fresh(stem, stems.count(stem))) for stem in dict.fromkeys(stems)}
        found = []
        for value, definition in by_value.items():
            covariates = sorted(filter(style.is_covariate, names_in(value)), key=natural)
            arguments = tuple(map(symbol, covariates)) if len(covariates) <= _MAX_ARGUMENTS else ()
            found.append(Named(next(symbols[definition.name]), value, definition.meaning, arguments))
        return found

    def _name_arguments(self, style: Style) -> None:
        """Name each quotient, such as eta/sqrt(1 + v), that the result feeds to its functions again and again."""
        uses = Counter(
            -arg if arg.as_coeff_Mul()[0] < 0 else arg
            for node in sympy.preorder_traversal(self.named(self.record.result))
            if isinstance(node, RealFunction)
            for arg in node.args
            if arg.is_Mul and sympy.denom(arg).atoms(sympy.Add) and not names_in(arg) & style.effects
        )
        values = in_order(value for value, count in uses.items() if count >= _REPEATS)
        for name, value in zip(self._fresh("h", len(values)), values, strict=True):
            self._definitions.append(Named(name, value))
            self._arguments |= {value: name, -value: -name}

    def _name_integrals(self, style: Style) -> list[Named]:
        """Names for the result's open expectations, unless it has one that can stand in its place."""
        result = self.named(self.record.result)
        nodes = outermost(result, style)
        factors = [factor for term in sympy.Add.make_args(result) for factor in sympy.Mul.make_args(term)]
        if len(nodes) == 1 and result.count(nodes[0]) == factors.count(nodes[0]) == 1:
            return []
        return [Named(name, node) for name, node in zip(self._fresh("I", len(nodes)), nodes, strict=True)]

    def definitions(self, shown: Iterable[Basic]) -> list[Named]:
        """The named quantities that the expressions use."""
        used = names_in(*shown)
        used |= names_in(*(d.value for d in self._definitions if d.symbol.name in used))
        return [definition for definition in self._definitions if definition.symbol.name in used]

    @property
    def all_definitions(self) -> Sequence[Named]:
        return self._definitions

    @property
    def symbols(self) -> set[str]:
        """Every name whose LaTeX a user may set."""
        return self.names | self.style.named

    @cached_property
    def result(self) -> Expr:
        return self.named(self.record.result).xreplace({i.value: i.symbol for i in self.integrals})

    @cached_property
    def _stages(self) -> list[Stage]:
        return stages(unsigned(self.record.problem), self.steps, unsigned(self.record.result), self.style)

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
        symbols = self._fresh("m", len(first.parts) + bool(derivatives))
        parts = {lines[0].value: name for name, lines in zip(symbols, first.parts, strict=False)}
        chains = [Chain(parts[lines[0].value], lines) for lines in first.parts]
        left = symbols[-1] if derivatives else None
        # Where some parts stay integrals, putting them back in would only repeat them.
        is_finished = parts and not derivatives and self.is_open
        chains.append(
            Chain(left, (Line(first.start.xreplace(parts)), *(() if is_finished else first.lines[1:])))
        )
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
        return [
            replace(condition, holds=self.named(condition.holds))
            for condition in self.record.conditions
            if condition.holds is not sympy.false
        ]

    @cached_property
    def assumptions(self) -> list[Boolean]:
        """The requirements without their allowance for rounding, and without those that others imply."""
        statements = [_exactly(unsigned(requirement.holds)) for requirement in self.record.requirements]
        implied = {
            row[i] >= 0
            for statement in statements
            if isinstance(statement, PositiveSemidefinite)
            for i, row in enumerate(statement.args[0])
        }
        implied |= {s.lhs >= s.rhs for s in statements if isinstance(s, sympy.Gt)}
        return [s for s in dict.fromkeys(statements) if s not in implied and s is not sympy.true]

    @property
    def integrates(self) -> bool:
        return self.written_problem.has(Expectation)

    @property
    def divergence(self) -> str | None:
        """Why the quantity exists for no values at all, if that is so."""
        return next((c.reason for c in self.record.conditions if c.holds is sympy.false), None)

    @property
    def is_open(self) -> bool:
        return self.record.result.has(Expectation)


def _exactly(statement: Boolean) -> Boolean:
    def snapped(bound: Expr) -> Expr:
        whole = sympy.floor(bound + Rational(1, 2)) if bound.is_Rational else None
        return whole if whole is not None and abs(bound - whole) <= ROUNDING else bound

    if statement.is_Relational:
        return statement.func(statement.lhs, snapped(statement.rhs), evaluate=False)
    if isinstance(statement, sympy.And) and all(part.is_Relational for part in statement.args):
        sides = {(part.lhs, snapped(part.rhs)) for part in statement.args}
        if len(sides) == 1:
            return sympy.Eq(*sides.pop(), evaluate=False)
    return statement
