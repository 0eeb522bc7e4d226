"""A quantity as a routine: its formula, its cases at zero, its error bound and its guards."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import sympy
from sympy import Basic, Expr, Rational, S

from marginalize.codegen import guards
from marginalize.codegen.domains import Domain
from marginalize.codegen.fixed_bounds import fixed_bound
from marginalize.codegen.normal_integrals import Rule
from marginalize.codegen.printing import LANGUAGES, source
from marginalize.codegen.quantity import Quantity, References
from marginalize.codegen.routine import Definitions, Guarded, Routine, Select, call, compare, define, local
from marginalize.codegen.slopes import LEAST_NORMAL, UNIT
from marginalize.codegen.translating import Scope, Translator
from marginalize.errors import ModelError, UndefinedError
from marginalize.fast import stable
from marginalize.fast.expressions.functions import sign_of
from marginalize.fast.expressions.rewriting import complement
from marginalize.symbolic.building import names_in, substitute, symbol
from marginalize.symbolic.kinks import KINKS
from marginalize.symbolic.nodes.binding import Node
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.root import Root
from marginalize.symbolic.nodes.row_average import RowAverage
from marginalize.symbolic.numbers import Floats
from marginalize.symbolic.points import describe


@dataclass(frozen=True)
class Request:
    """What the user asked of the function, and the values that it is compared with."""

    domain: Domain | None
    rtol: float
    atol: float
    log: bool
    reference: References


class Plan:
    """All about a generated function but its quadrature rule."""

    def __init__(self, quantity: Quantity, request: Request) -> None:
        self.quantity, self.request = quantity, request
        self.inputs = tuple(sorted(quantity.inputs) if request.domain is None else request.domain)
        self.translator, self._scope = Translator(), Scope(frozenset(self.inputs))
        self.admitted = list(self._admitted())
        value, error, self.conditions = self._case(quantity)
        if self.conditions:
            error = Guarded(error, *self.conditions)
        is_defined = call("isfinite", value)
        for name, case, fails in self._zero_cases():
            special, its_error, tests = self._case(case)
            tests += [] if fails else [is_defined]  # a zero factor would hide one that has no value
            is_zero = compare(symbol(name), "==", 0)
            value = Select(is_zero, special, value)
            error = Select(is_zero, Guarded(its_error, *tests) if tests else its_error, error)
        definitions = self.translator.definitions
        self.value, self.error = local("value"), local("error")
        definitions.update({self.value: value, self.error: UNIT * define(definitions, "e", error)})
        self.allowed = Rational(str(request.atol)) + Rational(str(request.rtol)) * call("Abs", self.value)

    def definitions(self, rule: Rule | None, caution: Any = 1) -> Definitions:
        found = dict(self.translator.definitions)
        if rule:
            for integral in self.translator.integrals:
                domain, rtol = self.request.domain or {}, self.request.rtol
                quick = rule.is_quick and integral.quickly(rule, S(caution), domain, rtol)
                found.update(quick or integral.summed(rule, S(caution)))
        return found

    def routine(self, rule: Rule | None = None) -> Routine:
        is_right = compare(self.error, "<=", self.allowed)
        if not self.request.log:
            is_right |= compare(call("Abs", self.value) + self.error, "<", LEAST_NORMAL)
        value = Guarded(self.value, *self.admitted, call("isfinite", self.value), is_right)
        return Routine(self.inputs, value, self.definitions(rule))

    def run(self, value: Expr, definitions: Definitions, points: Any, **more: Any) -> Floats:
        """Run the very code that would be generated. It holds no user's text: names become identifiers."""
        namespace: dict[str, Any] = {}
        exec(
            source(Routine((*self.inputs, *more), value, definitions), LANGUAGES["python"], "run"), namespace
        )
        arguments = [*points, *more.values()]
        shape = np.broadcast_shapes((np.shape(points)[1],), *map(np.shape, arguments))
        return np.broadcast_to(namespace["run"](*arguments), shape)

    def values(self, rule: Rule | None, points: Floats) -> Floats:
        return self.run(self.routine(rule).value, self.definitions(rule), points)

    def describe(self, point: Floats) -> str:
        return describe(dict(zip(self.inputs, map(Fraction, point), strict=True)), self.inputs)

    def _admitted(self) -> Iterator[Basic]:
        for name in self.inputs:
            if self.request.domain is None:
                yield call("isfinite", symbol(name))
            else:
                low, high = map(Rational, self.request.domain[name])
                yield from (compare(symbol(name), ">=", low), compare(symbol(name), "<=", high))
        for own in self.quantity.requirements:
            if names_in(own.holds) <= set(self.inputs):
                yield guards.holds(own.holds, self.translator, self._scope, is_requirement=True)

    def _case(self, quantity: Quantity) -> tuple[Expr, Expr, list[Basic]]:
        """The value, its error in units of one rounding, and the tests that it must pass."""
        translator, scope = self.translator, self._scope
        value = (
            self._logarithm(quantity.result) if self.request.log else translator.value(quantity.result, scope)
        )
        tests = [guards.holds(own.holds, translator, scope) for own in quantity.conditions]
        tests += guards.defined(quantity.needs, translator, scope)
        return value, S.Zero if value is S.NaN else self._error(value), tests

    def _error(self, value: Expr) -> Expr:
        """One bound for the whole domain, if that is well within the tolerance, and else a running one."""
        request, rounding = self.request, self.translator.rounding
        if request.domain and (fixed := fixed_bound(value, request.domain)):
            allowed = request.atol + request.rtol * fixed.least
            if UNIT * fixed.relative <= request.rtol / 4 and UNIT * fixed.absolute <= allowed / 4:
                return math.ceil(fixed.relative) * rounding.size(value) + sympy.Float(fixed.absolute)
        return rounding.bound(value)

    def _logarithm(self, result: Expr) -> Expr:
        """Near 1, the logarithm of a sum comes from the sum for its complement."""
        if result.is_number and not result.is_positive:
            return S.NaN
        value = self.translator.logarithm(result, self._scope)
        if not isinstance(result, Node) or (rest := _complement(stable(result))) is None:
            return value
        rest = self.translator.value(rest, self._scope)
        return Select(compare(call("Abs", rest), "<", S.Half), call("log1p", -rest), value)

    def _zero_cases(self) -> Iterator[tuple[str, Quantity, bool]]:
        """Each input whose zero has its own formula, that case, and whether the general one fails there."""
        result, domain = self.quantity.result, self.request.domain
        may_cancel = cancels(result)
        has_kinks = any(node.integrand.has(*KINKS) for node in result.atoms(Expectation))
        for name in sorted(self.quantity.inputs):
            low, high = domain[name] if domain else (0, 0)
            if not low <= 0 <= high:
                continue
            try:
                vanishes = substitute(result, {name: S.Zero}) == 0
                fails = any(c.substituted({name: S.Zero}).holds is S.false for c in self.quantity.conditions)
            except UndefinedError:
                vanishes, fails = False, True
            if not (fails or vanishes or may_cancel or has_kinks):
                continue
            try:
                case = self.quantity.at_zero(frozenset([name]))
            except ModelError:
                continue  # zero makes no model, and the general formula's guards say so
            if any(own.holds is S.false for own in case.conditions) or S.ComplexInfinity in case.needs:
                continue  # nor has it a value there
            is_formula = not any(part.has(Expectation) for part in (case.result, *case.needs))
            if (fails or has_kinks or case.result == 0) and is_formula and case.inputs <= set(self.inputs):
                yield name, case, fails


def cancels(expr: Expr) -> bool:
    """Whether terms of both signs meet, other than in arithmetic on the inputs or inside a function."""
    if isinstance(expr, Root):
        return True
    if isinstance(expr, Node):
        return not sign_of(expr.body) or cancels(expr.body)
    if expr.is_Add and not sign_of(expr) and expr.atoms(sympy.Function, Node):
        return True
    return bool(expr.is_Add or expr.is_Mul or expr.is_Pow or expr.func is sympy.log) and any(
        map(cancels, expr.args)
    )


def _complement(expr: Expr) -> Expr | None:
    if not isinstance(expr, RowAverage):
        return complement(expr)
    return None if (rest := _complement(expr.body)) is None else expr.with_body(rest)
