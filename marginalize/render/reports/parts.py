"""A quantity in terms of named ones, such as the marginal mean: a chain for each, and then the whole."""

from collections.abc import Sequence
from dataclasses import replace

import sympy
from sympy import Expr, S, Symbol

from marginalize.render.arranging import Style, size
from marginalize.render.reports.chains import Chain, Line, Replay, outermost
from marginalize.render.reports.context import Named
from marginalize.render.reports.naming import Naming
from marginalize.render.reports.restating import collected, complement, in_means
from marginalize.symbolic.building import names_in, unsigned
from marginalize.symbolic.nodes.binding import Node
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.shown import merged
from marginalize.symbolic.record import Definition, Record, Step

_SHORT = 60  # the size of a formula of about one line


def is_part(definition: Definition, record: Record) -> bool:
    """Whether it is a quantity of its own, and not a name to look for in formulas."""
    lines = record.subject.restatement.lines if record.subject.restatement else ()
    has_stand_in = any(name.startswith("`") for name in names_in(definition.value))
    return has_stand_in or definition.value.has(Node) or any(o.value.has(definition.stand_in) for o in lines)


class Parts:
    """`chains` is empty if the record's problem holds none of its named parts."""

    def __init__(self, record: Record, steps: Sequence[Step], naming: Naming, style: Style) -> None:
        self._naming, self._style, self._replay = naming, style, Replay(steps)
        signed = (own for step in record.steps for own in step.after.atoms(Symbol))
        self._positive = {own.name for own in signed if own.is_positive} & names_in(record.problem)
        self._means: dict[Symbol, Expr] = {}  # the closed forms of the named expectations
        self._met: dict[Expr, Symbol] = {}  # each form that a part has taken on its way
        self._formulas: dict[Symbol, Expr] = {}
        self._named: dict[Symbol, Named] = {}
        self._chains: dict[Symbol, Chain] = {}
        stand_ins: dict[Expr, Symbol] = {}
        for definition in record.subject.definitions:
            if is_part(definition, record):
                value = unsigned(definition.value)
                written = value.xreplace({key: self._named[own].value for key, own in stand_ins.items()})
                named = naming.define(replace(definition, value=written))
                self._formulas.setdefault(named.symbol, value.xreplace(stand_ins))
                stand_ins[definition.stand_in], self._named[named.symbol] = named.symbol, named
        self.given = list(self._named.values())
        restatement, lines = record.subject.restatement, [Line(unsigned(record.problem))]
        self.is_restated = is_restated = (
            restatement is not None and unsigned(restatement.problem) == lines[0].value
        )
        if restatement and is_restated:
            lines = [
                Line(unsigned(own.value).xreplace(stand_ins), (own.reason,) * bool(own.reason))
                for own in restatement.lines
            ]
        lines = [replace(line, value=self._with_given(line.value)) for line in lines]
        self.chains: list[Chain] = []
        if any(line.value.has(*self._formulas) for line in lines) and not lines[0].value.is_Symbol:
            lines = [replace(line, value=self._derived(line.value)) for line in lines]
            last = lines[-1].value if is_restated else self._restated(lines[-1].value)
            result = unsigned(record.result)
            # The working for a user's formula in parts ends on its value, if that is short.
            is_users = is_restated and not lines[1:] and naming.context.shows_steps
            room = _SHORT * is_users
            helpers = [name for name in self._chains if name not in self._formulas]
            if is_users and last.has(*helpers) and not (own := self._restated(last)).has(*helpers):
                last, room = own, 0  # in the user's own names, as in mu + mu^2 (exp(v) - 1)
            if not result.has(Node) and size(naming(result)) <= max(size(naming(last)), room):
                last = result
            self.chains = [*self._chains.values(), Chain(None, (*lines, Line(last)))]

    @property
    def result(self) -> Expr:
        return self.chains[-1].lines[-1].value

    def used_in(self, formula: Expr) -> list[Named]:
        """The parts that the formula needs, each with its last form as its value."""
        used, found = set(formula.free_symbols), []
        for name, chain in reversed(self._chains.items()):
            if name in used:
                found.append(replace(self._named[name], value=self._naming(chain.lines[-1].value)))
                used |= found[-1].value.free_symbols
        found.reverse()
        return sorted(found, key=lambda own: own.symbol not in self._formulas)

    def _with_given(self, formula: Expr, but: Symbol | None = None) -> Expr:
        """The formula with the named parts, their multiples and their complements put in."""
        given = [own for own in self.given if own.symbol != but and own.value.has(Node)]
        formula = formula.xreplace({own.value: own.symbol for own in given})
        forms = {}
        for node in outermost(formula, self._style, Expectation):
            factor, core = _split(node)
            for own in (own for own in given if isinstance(own.value, Expectation)):
                scale, mean = _split(own.value)
                if core == mean and sympy.denom(factor / scale) == sympy.denom(factor):
                    forms[node] = factor / scale * own.symbol
                elif core == mean.with_body(complement(own.value.integrand)):
                    forms[node] = factor * (1 - own.symbol)
        return formula.xreplace(forms)

    def _derived(self, formula: Expr) -> Expr:
        """The formula with a name for each expectation. Each name in it has a chain by then."""
        for name in self._formulas:
            if formula.has(name) and name not in self._chains:
                self._derive_given(name)
        nodes = {node: self._split_if_derived(node) for node in outermost(formula, self._style)}
        cores = sorted(dict.fromkeys(core for _, core in nodes.values()), key=size)
        context = self._naming.context
        names = dict(zip(cores, context.numbered("m", cores, context.is_shared), strict=True))
        for core, named in names.items():
            if named.symbol not in self._chains:
                self._named[named.symbol] = named
                self._derive(named.symbol, core)
        return formula.xreplace(
            {
                node: in_means(factor, self._means, self._positive) * names[core].symbol
                for node, (factor, core) in nodes.items()
            }
        )

    def _split_if_derived(self, node: Node) -> tuple[Expr, Expr]:
        found = _split(node) if isinstance(node, Expectation) else (S.One, node)
        return found if found[1] in self._replay.on else (S.One, node)

    def _derive_given(self, name: Symbol) -> None:
        formula = self._formulas[name]
        if self._named[name].head in self._naming.context.stated and not isinstance(formula, Expectation):
            self._chains[name] = Chain(name, (Line(formula),))  # it is cited, and so are its own parts
            return
        if not isinstance(formula, Node):
            formula = self._with_given(formula, but=name)
        if len(outermost(formula, self._style)) < 2 and not formula.has(*self._formulas):
            self._derive(name, formula)
            if not (value := self._chains[name].lines[-1].value).has(Node, *self._named):
                self._means[name] = value
        else:
            formula = self._derived(formula)
            self._chains[name] = Chain(name, (Line(formula), Line(self._restated(formula))))

    def _derive(self, name: Symbol, problem: Expr) -> None:
        """The part's steps, as far as a line that holds only parts that are known."""
        lines = self._replay.lines(Line(problem))
        for place, line in enumerate(lines[1:], 1):
            if line.value.has(Node) and not (short := line.value.xreplace(self._met)).has(Node):
                lines = (*lines[:place], replace(line, value=short, is_verdict=False))
                break
        self._met.update((own.value, name) for own in lines if isinstance(own.value, Node))
        last = lines[-1].value
        is_closed = name not in self._formulas and not last.has(Node, *self._named)
        if is_closed and (short := in_means(last, self._means, self._positive)).has(*self._means):
            lines = (*lines, Line(short))
        self._chains[name] = Chain(name, lines)

    def _restated(self, formula: Expr) -> Expr:
        """With closed forms in place of the parts that have no name of their own."""
        for name, chain in reversed(self._chains.items()):
            if name not in self._formulas and not chain.lines[-1].value.has(Node):
                formula = formula.xreplace({name: chain.lines[-1].value})
        return collected(self._naming(merged(formula)), list(self._formulas))


def _split(node: Expectation) -> tuple[Expr, Expectation]:
    """The constant factor, and the expectation of the rest."""
    factor, rest = node.integrand.as_independent(*node.effects, as_Add=False)
    return factor, node.with_body(rest)
