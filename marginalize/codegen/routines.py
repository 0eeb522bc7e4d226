"""A derivation as a routine: its formula in stable form, its special cases, and its guards."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import sympy
from sympy import Expr, Rational, S, Symbol
from sympy.logic.boolalg import Boolean

from marginalize.codegen import guards
from marginalize.codegen.domains import Domain
from marginalize.codegen.integrals import Integral, extract, settled
from marginalize.codegen.printing import LANGUAGES
from marginalize.codegen.printing.program import Guarded, Routine, Select, call, local
from marginalize.codegen.printing.special import HELPERS, INLINE
from marginalize.errors import ModelError, UndefinedError
from marginalize.fast import stable
from marginalize.fast.expressions.logarithms import split
from marginalize.fast.expressions.rewriting import bottom_up
from marginalize.symbolic.building import names_in, substitute, symbol
from marginalize.symbolic.functions import Phi, Primitive, expit, phi
from marginalize.symbolic.nodes.expectation import Expectation

if TYPE_CHECKING:
    from marginalize.derivation.generated import Source as Derivation

TERM_ERROR = 2e-15  # the relative error of a few library functions and products: 9 units in the last place
_PRINTABLE = {*LANGUAGES["c"].functions, *INLINE, *HELPERS}


@dataclass(frozen=True)
class Rule:
    """How the integrals are summed."""

    windows: Mapping[Symbol, tuple[Rational, Rational]] = field(default_factory=dict)  # the ranges of z
    count: int = 0
    split: bool = False
    signed: frozenset[Symbol] = frozenset()  # the integrals whose terms have both signs
    error: float = TERM_ERROR  # of each sum, relative to the sum of its terms' sizes


def _merged(formula: Expr) -> Expr:
    """With a product such as exp(a)*Phi(b) as one exponential: a factor may underflow where it does not."""

    def merge(node: Expr) -> Expr:
        steep = (
            [factor for factor in sympy.Mul.make_args(node) if split(factor)[1] != 0] if node.is_Mul else []
        )
        if len(steep) < 2 or all(isinstance(factor, Phi | phi | expit) for factor in steep):
            return node
        rest, exponent = split(node)
        merged = rest * sympy.exp(exponent, evaluate=False)
        return merged if all(type(part).__name__ in _PRINTABLE for part in merged.atoms(Primitive)) else node

    return bottom_up(formula, merge)


class Plan:
    """All about a generated function but its quadrature rule."""

    def __init__(self, derivation: Derivation, domain: Domain | None, rtol: float, atol: float) -> None:
        self.derivation, self.domain, self.rtol, self.atol = derivation, domain, rtol, atol
        self.inputs = tuple(sorted(derivation.inputs) if domain is None else domain)
        found: dict[Expectation, Integral] = {}
        self.formula = _merged(extract(stable(settled(derivation.result)), found))
        self.integrals = tuple(found.values())

    def sums(self, rule: Rule) -> dict[Symbol, Expr]:
        """The definitions of the integrals that the rule has a window for."""
        definitions: dict[Symbol, Expr] = {}
        for integral in self.integrals:
            if window := rule.windows.get(integral.value):
                definitions[integral.value] = integral.total(window, rule.count, rule.split, definitions)
        return definitions

    def routine(self, rule: Rule | None = None) -> Routine:
        rule = rule or Rule()
        definitions = self.sums(rule)
        sizes = {
            each.value: each.total(
                rule.windows[each.value], rule.count, rule.split, definitions, absolute=True
            )
            for each in self.integrals
            if each.value in rule.signed
        }
        value = self._guarded(
            self.derivation, self.formula, self._magnitude(self.formula, sizes), rule.error, definitions
        )
        for name, case in self.zero_cases.items():
            formula = _merged(stable(case.result))
            special = self._guarded(case, formula, self._magnitude(formula, {}), TERM_ERROR, definitions)
            value = Select(sympy.Eq(symbol(name), 0), special, value)
        value, *own = value.args if isinstance(value, Guarded) else [value]
        tests = dict.fromkeys([*self._admitted(definitions), *own])
        return Routine(self.inputs, Guarded(value, *tests), definitions)

    def _magnitude(self, formula: Expr, sums: Mapping[Symbol, Expr]) -> Expr | None:
        return guards.magnitude(formula, sums, thorough=self.domain is None)

    def validity(self) -> Routine:
        """A routine that is 1 where the quantity exists, and NaN elsewhere."""
        definitions: dict[Symbol, Expr] = {}
        existence = guards.statements((c for c in self.derivation.conditions if c.existence), definitions)
        return Routine(self.inputs, Guarded(S.One, *self._admitted(definitions), *existence), definitions)

    def _admitted(self, definitions: dict[Symbol, Expr]) -> Iterator[Boolean]:
        for name in self.inputs:
            if self.domain is None:
                yield call("isfinite", symbol(name))
            else:
                low, high = map(Rational, self.domain[name])
                yield from (symbol(name) >= low, symbol(name) <= high)
        if not self.inputs:
            yield S.true
        given = frozenset(self.inputs)
        yield from guards.statements(
            (r for r in self.derivation.requirements if names_in(r.holds) <= given), definitions
        )

    def _guarded(
        self,
        case: Derivation,
        formula: Expr,
        size: Expr | None,
        error: float,
        definitions: dict[Symbol, Expr],
    ) -> Expr:
        tests = list(guards.statements(case.conditions, definitions))
        if formula.is_number:
            return Guarded(formula, *tests) if tests else formula
        definitions[value := local("value")] = formula
        if self.domain is None:
            tests += guards.in_range(formula)
        if size is not None:
            allowed = Rational(str(self.atol)) + Rational(str(self.rtol)) * call("Abs", value)
            tests.append(sympy.Le(Rational(f"{error:.1e}") * size, allowed, evaluate=False))
        return Guarded(value, call("isfinite", value), *tests)

    @cached_property
    def zero_cases(self) -> dict[str, Derivation]:
        """The inputs at whose zero the formula is 0/0, fails a condition or cancels to 0, with each case."""
        cases = {}
        cancels = guards.magnitude(self.formula, {}) is not None
        for name in sorted(self.derivation.inputs):
            low, high = self.domain[name] if self.domain else (0, 0)
            if not low <= 0 <= high or not ((fails := self._fails_at_zero(name)) or cancels):
                continue
            try:
                case = self.derivation.at_zero(frozenset([name]))
            except ModelError:
                continue  # zero makes no model, and the general formula's guards say so
            if (fails or case.result == 0) and case.is_closed_form and case.inputs <= set(self.inputs):
                cases[name] = case
        return cases

    def _fails_at_zero(self, name: str) -> bool:
        zero = {name: S.Zero}
        try:
            substitute(self.derivation.result, zero)
        except UndefinedError:
            return True
        return any(c.substituted(zero).holds is S.false for c in self.derivation.conditions)
