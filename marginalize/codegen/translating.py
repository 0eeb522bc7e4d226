"""A quantity's nodes as loops: a quadrature sum, a sum over stored rows, or a bisection."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import prod

import sympy
from sympy import Basic, Expr, Rational, S, Symbol

from marginalize.codegen import bisection
from marginalize.codegen.computed_forms import expanded, jumps_outermost, merged, with_far_tails
from marginalize.codegen.normal_integrals import LOWEST, SUM_ROUNDINGS, Integral, Peak, breaks
from marginalize.codegen.rounding import UNDERFLOW, Error, Rounding, is_double
from marginalize.codegen.routine import (
    Carried,
    Definitions,
    Entry,
    Loop,
    Select,
    call,
    compare,
    compensated_total,
    largest,
    local,
    total,
)
from marginalize.errors import AccuracyError
from marginalize.fast import stable
from marginalize.fast.expressions.functions import sign_of
from marginalize.fast.expressions.logarithms import logarithm, split
from marginalize.precise import Formula
from marginalize.symbolic.building import names_in
from marginalize.symbolic.functions import phi
from marginalize.symbolic.kinks import JUMPS
from marginalize.symbolic.laws import Normal
from marginalize.symbolic.nodes.binding import Binding, Node
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.root import Root
from marginalize.symbolic.nodes.row_average import EveryRow, OverRows, RowAverage
from marginalize.symbolic.thresholds import nearest_double, with_thresholds

MAX_ROWS = 10_000
MAX_PASSES = 200_000  # through the innermost loop, for one value
NODES_PER_INTEGRAL = 100  # as they are counted towards that
_CONSTANT_DIGITS = 30
_REACH, _SCALED_REACH = Rational(77, 2), S(150)  # of z: unless it is scaled, the density underflows beyond
_HEADROOM = 50  # above the peak's exponent, which only a term that is zero can exceed


@dataclass(frozen=True)
class Enclosing:
    """A loop around an integral: over `count` rows, or a search whose `variable` ends up at `root`."""

    variable: Symbol
    count: int
    root: Symbol | None = None


@dataclass(frozen=True)
class Scope:
    """The variables that stand for bound names, and the names whose comparisons are exact."""

    exact: frozenset[str]
    bound: Mapping[str, Expr] = field(default_factory=dict)
    scaled: bool = False  # whether sums come as a number times an exponential, which cannot underflow

    def binding(self, variables: Mapping[str, Expr], exact: bool = False) -> "Scope":
        names = self.exact.union(variables) if exact else self.exact.difference(variables)
        return replace(self, exact=names, bound={**self.bound, **variables})

    def gap(self, value: Expr, constant: Expr) -> Expr | None:
        """value - constant, where its sign is sure. A column is rounded, and so is its threshold."""
        if names_in(value) <= self.bound.keys():
            constant = nearest_double(constant)
        return call("minus", value, constant) if constant == 0 or is_double(constant) else None


class Translator:
    """Gathers the definitions behind the expressions that it returns."""

    def __init__(self) -> None:
        self.definitions: Definitions = {}
        self.rounding = Rounding(self.definitions)
        self.integrals: dict[Integral, tuple[Enclosing, ...]] = {}
        self.passes = 1  # of the deepest nest of loops over rows and searches
        self._enclosing: tuple[Enclosing, ...] = ()
        self._done: dict[tuple[object, ...], Basic] = {}

    def value(self, expr: Expr, scope: Scope) -> Expr:
        formula = self._without_nodes(stable(_settled(expr)), replace(scope, scaled=False))
        return expanded(with_far_tails(merged(formula)))

    def logarithm(self, expr: Expr, scope: Scope) -> Expr:
        formula = self._without_nodes(stable(_settled(expr)), replace(scope, scaled=True))
        return expanded(logarithm(formula, closed=True))

    @contextmanager
    def rows(self, node: OverRows, scope: Scope) -> Iterator[tuple[Symbol, Scope]]:
        """The index of a loop over the node's rows, and the scope of its body."""
        if node.table.size > MAX_ROWS:
            raise AccuracyError(
                f"generated code stores at most {MAX_ROWS:,} distinct rows, and there are "
                f"{node.table.size:,}: generate the code for one row, and average its values"
            )
        index, columns = local("row"), {}
        for name, column in node.columns.items():
            columns[name] = variable = local(name, nonnegative=bool((column >= 0).all()))
            self.definitions[variable] = Entry(tuple(map(float, column)), index)
            self.rounding.data.add(variable)
        for variable, name in zip(columns.values(), node.table.columns, strict=True):
            self.rounding.known[variable] = Error(int(name in node.table.rounded))
        with self._within(Enclosing(index, node.table.size)):
            yield index, scope.binding(columns, exact=True)

    @contextmanager
    def _within(self, loop: Enclosing) -> Iterator[None]:
        self._enclosing += (loop,)
        self.passes = max(self.passes, self._count_passes(1))
        yield
        self._enclosing = self._enclosing[:-1]

    def _count_passes(self, each: int) -> int:
        if (passes := each * prod(loop.count for loop in self._enclosing)) > MAX_PASSES:
            raise AccuracyError(
                f"the generated loops over rows, roots and integrals would make {passes:,} passes for one "
                f"value, and the limit is {MAX_PASSES:,}: use fewer rows, or evaluate"
            )
        return passes

    def _without_nodes(self, expr: Basic, scope: Scope) -> Basic:
        if isinstance(expr, Symbol):
            return scope.bound.get(expr.name, expr)
        if isinstance(expr, Node):
            key = expr, scope.scaled, *(scope.bound.get(name) for name in sorted(names_in(expr)))
            if key not in self._done:
                self._done[key] = self._node(expr, scope)
            return self._done[key]
        if isinstance(expr, JUMPS):
            expr = with_thresholds(expr, scope.exact, scope.gap)
        args = tuple(self._without_nodes(arg, scope) for arg in expr.args)
        return expr if args == expr.args else expr.func(*args)

    def _node(self, node: Node, scope: Scope) -> Expr:
        # A node that is free of the loops around it is computed once, ahead of them.
        enclosing = self._enclosing
        self._enclosing = enclosing if names_in(node) & scope.bound.keys() else ()
        if isinstance(node, Expectation):
            found = self._expectation(node, scope)
        else:
            found = self._average(node, scope) if isinstance(node, RowAverage) else self._root(node, scope)
        self._enclosing = enclosing
        return found

    def _term(self, body: Expr, peak: Symbol | None) -> tuple[Expr, Expr]:
        """A term of a sum, over exp(peak) if there is one, and the exponent that competes for the peak."""
        if peak is None:
            return expanded(body), S.Zero
        rest, exponent = map(expanded, split(body, closed=True))
        term = rest * call("exp", call("Min", exponent - peak, _HEADROOM))
        return term, exponent if rest.is_number else Select(compare(rest, "!=", 0), exponent, LOWEST)

    def _result(self, name: str, body: Expr, scope: Scope) -> tuple[Symbol, Symbol, Symbol | None, Expr]:
        """The symbols of a sum, its error and its peak, and the sum in terms of them."""
        value, error = local(name, nonnegative=sign_of(body) > 0), local("e")
        self.rounding.known[value] = Error(0, error)
        peak = local("peak") if scope.scaled else None
        return value, error, peak, value if peak is None else value * sympy.exp(peak)

    def _expectation(self, node: Expectation, scope: Scope) -> Expr:
        law, name = _normal_law(node), node.effects[0].name
        self._count_passes(NODES_PER_INTEGRAL)
        z, z_error, u = local("z"), local("e"), local("u")
        mean = self.value(law.centre[0], scope)
        sd = self.value(sympy.sqrt(law.matrix[0][0]), scope)
        self.definitions[u] = mean + sd * z
        self.rounding.known[z] = Error(0, z_error)
        self.rounding.known[u] = self.rounding.of(mean + sd * z)
        self.rounding.effects.add(u)
        integrand = self._without_nodes(node.integrand, scope.binding({name: u}))
        value, error, peak, result = self._result("integral", integrand, scope)
        term, exponent = self._term(integrand * phi(z), peak)
        term, highest = jumps_outermost(term, u), None
        if peak is not None:
            other_z, other_u = local("z"), local("u")
            self.definitions[other_u] = mean + sd * other_z
            highest = Peak(peak, exponent.xreplace({z: other_z, u: other_u}), other_z)
        rest, exponent = split(integrand * phi(z), closed=True) if scope.scaled else (term, S.Zero)
        kinks, turns = (
            tuple(
                Select(compare(expanded(slope * sd), "!=", 0), (expanded(place) - mean) / sd, 0)
                for place, slope in places
            )
            for places in breaks(integrand, u)
        )
        log_size = expanded(exponent + call("log", call("Abs", rest)))
        reach = _SCALED_REACH if scope.scaled else _REACH
        bound = self.rounding.bound(term)
        integral = Integral(
            value, error, z, z_error, term, bound, log_size, reach, kinks, turns, highest, (u, mean + sd * z)
        )
        self.integrals[integral] = self._enclosing
        return result

    def _average(self, node: RowAverage, scope: Scope) -> Expr:
        with self.rows(node, scope) as (index, inner):
            body = self._without_nodes(node.body, inner)
            value, error, peak, result = self._result("average", body, scope)
            term = self._term(body if scope.scaled else merged(body), peak)[0]
        shares = node.table.shares
        share = Rational(shares[0]) if len(set(shares)) == 1 else local("share")
        if share.is_Symbol:
            self.definitions[share] = Entry(tuple(map(float, shares)), index)
        term_error = self.rounding.bound(term) + SUM_ROUNDINGS * self.rounding.size(term)
        rounding = local("rounding")
        carried = (
            *compensated_total(value, share * self.rounding.variable(term), self.definitions),
            total(rounding, share * self.rounding.variable(term_error, "e")),
        )
        self._loop(index, node, carried)
        self.definitions[error] = rounding + node.table.size * UNDERFLOW
        if peak is not None:
            with self.rows(node, scope) as (index, inner):
                exponent = self._term(self._without_nodes(node.body, inner), peak)[1]
            self._loop(index, node, (largest(peak, exponent, LOWEST),))
        return result

    def _loop(self, index: Symbol, node: OverRows, carried: tuple[Carried, ...]) -> None:
        self.definitions.update(Loop(index, node.table.size, carried).results)

    def in_every_row(self, node: EveryRow, index: Symbol, holds: Basic) -> Basic:
        failures = local("failures")
        self._loop(index, node, (total(failures, Select(holds, 0, 1)),))
        return compare(failures, "==", 0)

    def _root(self, node: Root, scope: Scope) -> Expr:
        root = local(node.variable.name)

        def equation(x: Symbol) -> tuple[Expr, Expr]:
            with self._within(Enclosing(x, bisection.EVALUATIONS, root)):
                value = self.value(node.body, scope.binding({node.variable.name: x}))
            return self.rounding.variable(value), self.rounding.bound(value)

        low, high = (end if end.is_infinite else self.value(end, scope) for end in node.limits)
        self.definitions[root], error = bisection.enclose(equation, low, high, self.definitions)
        self.rounding.known[root] = Error(0, error)
        return root


def _normal_law(node: Expectation) -> Normal:
    law, name = node.laws[0], node.effects[0].name
    nested = any(name in names_in(inner) for inner in node.integrand.atoms(Binding))
    if nested or len(node.effects) > 1 or not isinstance(law, Normal):
        laws = ", ".join(type(law).__name__ for law in node.laws)
        count = "several effects" if nested or len(node.effects) > 1 else "another law"
        raise AccuracyError(
            f"generated code integrates over one normal effect only, but this quantity needs an integral "
            f"over {count} ({laws}): use evaluate, or write a table"
        )
    return law


def _settled(expr: Basic) -> Basic:
    """The expression with a number for each part that holds nodes and no names."""
    if not expr.has(Node):
        return expr
    if isinstance(expr, Expr) and not expr.free_symbols:
        return Rational(str(Formula(expr).reference({}, _CONSTANT_DIGITS)))
    if expr.is_Add:  # the constants may cancel
        constants = [term for term in expr.args if not term.free_symbols]
        return sympy.Add(_settled(sympy.Add(*constants)), *(_settled(t) for t in expr.args if t.free_symbols))
    return expr.func(*map(_settled, expr.args))
