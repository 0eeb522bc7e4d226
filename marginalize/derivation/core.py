"""`Derivation`, and the functions that make one."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, TypeVar

import sympy
from sympy import Expr, Symbol

from marginalize import codegen
from marginalize import rules as engine
from marginalize.derivation import arrays, references, reports, verification
from marginalize.errors import ModelError, UndefinedError, unknown
from marginalize.precise import Formula, Reference
from marginalize.symbolic.building import SYMPY_LOCK, names_in, substitute, symbol
from marginalize.symbolic.conditions import Condition, undecided
from marginalize.symbolic.expressions import declared_symbols, name_of, to_expr, written_names
from marginalize.symbolic.kinks import differentiate
from marginalize.symbolic.laws import Law
from marginalize.symbolic.nodes.expectation import Expectation, independent_laws, inner_requirements
from marginalize.symbolic.points import Point, by_name
from marginalize.symbolic.record import Record, Step, Subject

T = TypeVar("T")
_MEMO_SIZE = 64


@dataclass(frozen=True, repr=False)
class Derivation(Record):
    """A quantity with its formula, the steps that lead there, and its values. Immutable and picklable."""

    names: frozenset[str] = frozenset()  # what a point may name, cancelled or not
    declared: Mapping[str, Symbol] = field(default_factory=dict, compare=False)
    rules: tuple[engine.UserRule, ...] = ()
    premises: tuple[Expr, ...] = ()  # what must exist too: a derivative needs its function
    needs: tuple[Expectation, ...] = ()  # the integrals whose existence is decided at each point
    corners: tuple[Condition, ...] = ()  # those conditions of a derivative that keep it off the kinks

    @cached_property
    def expr(self) -> Expr:
        """The result, in the user's own SymPy symbols; a name given as text is the plain `Symbol(name)`."""
        own = {old: self.declared.get(old.name) or Symbol(old.name) for old in self.result.atoms(Symbol)}
        with SYMPY_LOCK:
            return self.result.xreplace(own)

    @cached_property
    def is_closed_form(self) -> bool:
        return not self.result.has(Expectation)

    @cached_property
    def inputs(self) -> frozenset[str]:
        """The names that a point must give."""
        return names_in(self.result, *self.needs, *(condition.holds for condition in self.conditions))

    def subs(self, values: Point) -> "Derivation":
        """Derive again with numbers or expressions in place of names. Numbers are read as in a model."""
        given = by_name(values, self.names)
        return self.substituted({name: to_expr(value) for name, value in given.items()}, given.values())

    def substituted(self, values: Mapping[str, Expr], raw: Iterable[Any] = ()) -> "Derivation":
        """`subs` for finished expressions."""
        with SYMPY_LOCK:
            requirements = undecided(requirement.substituted(values) for requirement in self.requirements)
            try:
                problem, subject = substitute(self.problem, values), self.subject.substituted(values)
            except UndefinedError as error:
                raise ModelError(
                    f"the {self.subject.quantity} is undefined at these values: {error}"
                ) from None
            return derive(
                problem,
                subject,
                requirements=requirements,
                names=self.names.difference(values) | names_in(*values.values()) | written_names(*raw),
                declared={**declared_symbols(*raw), **self.declared},
                rules=self.rules,
                premises=[substitute(premise, values) for premise in self.premises],
                corners=[corner.substituted(values) for corner in self.corners],
            )

    def diff(self, name: str | Symbol, subject: Subject | None = None) -> "Derivation":
        """The derivative in a covariate or a parameter, taken under any open expectation."""
        name = name_of(name)
        if name not in self.names:
            raise unknown("name", name, sorted(self.names))
        with SYMPY_LOCK:
            by = next((free for free in self.result.free_symbols if free.name == name), symbol(name))
            slope = differentiate(self.result, by)
            step = Step(
                "differentiate", sympy.Derivative(self.result, by), slope, slope, f"derivative in `{name}`"
            )
            solution = engine.as_derivative(engine.solve(slope, self.requirements, self.rules))
            corners = _open([*self.corners, *self._corners(name)])
            # On a kink of the formula, which the quantity need not have, the value is derived again.
            formula_corners = engine.corners(self.result, by)
            conditions = _open([*self.conditions, *corners, *solution.conditions, *formula_corners])
            solution = engine.resting_on(
                replace(solution, conditions=conditions),
                engine.Solution(self.result, self.steps, self.conditions, self.needs),
            )
            quantity = f"derivative in {name} of the {self.subject.quantity}"
            return replace(
                self,
                subject=subject or replace(self.subject, quantity=quantity, notation=None),
                problem=differentiate(self.problem, symbol(name)),
                result=solution.result,
                steps=(*self.steps, step, *solution.steps),
                conditions=solution.conditions,
                premises=(*self.premises, self.problem),
                needs=solution.needs,
                corners=corners,
            )

    def _corners(self, name: str) -> list[Condition]:
        if not engine.may_break(self.problem):
            return []
        reduced = self.unsolved.result
        return [c for by in reduced.free_symbols if by.name == name for c in engine.corners(reduced, by)]

    reference = references.reference
    estimate = references.estimate
    evaluate = arrays.evaluate
    verify = verification.verify
    code = codegen.code
    latex = reports.latex
    markdown = reports.markdown
    methods = reports.methods
    __str__ = reports.text
    __repr__ = reports.summary
    _repr_latex_ = reports.notebook

    def memo(self, key: Hashable, make: Callable[[], T]) -> T:
        """Keep what is compiled for this derivation, up to a fixed number of things."""
        kept: dict[Hashable, Any] = self.__dict__.setdefault("_memo", {})
        if (found := kept.get(key)) is None:
            if len(kept) >= _MEMO_SIZE:
                kept.clear()
            with SYMPY_LOCK:
                found = kept[key] = make()
        return found

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @property
    def unsolved(self) -> "Derivation":
        """The same quantity with only its dimension reduced, for a check that uses no closed form."""

        def reduce() -> Derivation:
            found = _solve(self.problem, self.premises, self.corners, self.requirements, closing=False)
            return replace(
                self, result=found.result, steps=found.steps, conditions=found.conditions, needs=found.needs
            )

        return self.memo("unsolved", reduce)

    def at_zero(self, names: frozenset[str]) -> "Derivation":
        """The quantity derived again with these names zero, where formulas often change."""
        return self.memo(("zero", names), lambda: self.substituted(dict.fromkeys(names, sympy.S.Zero)))


def derive(
    problem: Expr,
    subject: Subject | None = None,
    *,
    requirements: Iterable[Condition] = (),
    names: Iterable[str] = (),
    declared: Mapping[str, Symbol] | None = None,
    rules: Iterable[engine.UserRule] = (),
    premises: Iterable[Expr] = (),
    corners: Iterable[Condition] = (),
) -> Derivation:
    """The derivation of any expression that holds `Expectation` nodes, in the symbols of `to_expr`.

    The laws' own requirements are added to `requirements`, and the problem's free names to `names`.
    """
    declared, rules, premises = dict(declared or {}), tuple(rules), tuple(premises)
    corners = _open(corners)
    with SYMPY_LOCK:
        free = names_in(problem)
        of_laws = [
            requirement
            for law in dict.fromkeys(
                part for part in sympy.preorder_traversal(problem) if isinstance(part, Law)
            )
            for requirement in law.requirements()
            if names_in(requirement.holds) <= free
        ]
        # Zero stays allowed for a symbol declared positive: it is the limit that people ask for.
        of_symbols = [
            Condition(symbol(name) >= 0, f"{name} was declared positive")
            for name in sorted(free.intersection(declared))
            if declared[name].is_nonnegative
        ]
        required = undecided([*requirements, *of_laws, *of_symbols])
        solution = _solve(problem, premises, corners, required, rules)
    return Derivation(
        subject or Subject(),
        problem,
        solution.result,
        solution.steps,
        solution.conditions,
        required,
        names=free.union(names, *(names_in(requirement.holds) for requirement in required)),
        declared=declared,
        rules=rules,
        premises=premises,
        needs=solution.needs,
        corners=corners,
    )


def _solve(
    problem: Expr,
    premises: tuple[Expr, ...],
    corners: tuple[Condition, ...],
    requirements: tuple[Condition, ...],
    rules: tuple[engine.UserRule, ...] = (),
    closing: bool = True,
) -> engine.Solution:
    solution = engine.solve(problem, requirements, rules, closing)
    if premises:
        solution = engine.as_derivative(replace(solution, conditions=corners + solution.conditions))
    for premise in premises:
        solution = engine.resting_on(solution, engine.solve(premise, requirements, rules, closing))
    return solution


def _open(conditions: Iterable[Condition]) -> tuple[Condition, ...]:
    return tuple(condition for condition in conditions if condition.holds is not sympy.true)


def expect(expr: Any, *laws: Law, rules: Iterable[engine.UserRule] = ()) -> Derivation:
    """The derivation of E[expr] over independent laws. Your own `rules` are tried first."""
    integrand, written = to_expr(expr), written_names(expr)
    laws = independent_laws(laws, *map(symbol, written))
    problem = Expectation(integrand, *laws)
    with SYMPY_LOCK:
        requirements = list(inner_requirements(problem)) if laws else []
    return derive(
        problem,
        Subject(laws=laws),
        requirements=requirements,
        names=written.difference(effect.name for law in laws for effect in law.effects),
        declared=declared_symbols(expr, *laws),
        rules=rules,
    )


def integrate(node: Expectation, digits: int) -> Reference:
    """The value of an expectation with nothing free, straight from quadrature."""
    with SYMPY_LOCK:
        # The rules take a density's total to be 1, which is what E[1] is asked to find out.
        reduced = node if node.integrand == 1 else engine.solve(node, (), closing=False).result
    return Formula(reduced).reference({}, digits)
