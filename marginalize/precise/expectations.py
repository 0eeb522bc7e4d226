"""An `Expectation` node as an integral over independent variables of unit scale."""

from dataclasses import dataclass, field, replace
from fractions import Fraction

from marginalize.errors import AccuracyError, ModelError
from marginalize.precise import lowering
from marginalize.precise.balls import LN2, Imprecise
from marginalize.precise.cells import require_nonnegative
from marginalize.precise.constants import HALF, ONE, TWO, ZERO, Number, is_zero, log_size, may_be_zero, sign
from marginalize.precise.graph import Node, Value
from marginalize.precise.logistic import logistic_mean
from marginalize.precise.program import Code, Compiler, Scope
from marginalize.precise.quadrature import Quadrature
from marginalize.precise.roots import Range
from marginalize.symbolic.expectation import Expectation
from marginalize.symbolic.laws import Density, Elliptical, Law, Normal

MAX_DIMENSION = 3
_ALLOWANCE = {1: 5e4, 2: 4e6, 3: 3e7}  # effort added for each integral, by dimension


@dataclass(frozen=True)
class Variable:
    name: str
    span: Range
    variance: Number | None = None  # of a centred normal variable
    density: Value | None = None  # of any other
    literal: bool = False  # a user's density, whose mass is not taken to be 1


@dataclass
class Variables:
    """The variables of one integral, numbered on from those of enclosing ones."""

    scope: Scope
    by_axis: dict[int, Variable] = field(default_factory=dict)

    @property
    def next_axis(self) -> int:
        return self.scope.axes + len(self.by_axis)

    def add(self, variable: Variable) -> Node:
        axis = self.next_axis
        self.by_axis[axis] = variable
        return self.scope.graph.variable(axis)

    def normal(self, name: str, variance: Number) -> Value:
        """A centred normal effect. Scaling by a power of two keeps rational coefficients rational."""
        numbers = self.scope.graph.numbers
        scale = numbers.power(TWO, Fraction(round(log_size(variance) / (2 * LN2))))
        unit = Variable(name, Range(None, None), numbers.divide(variance, numbers.times(scale, scale)))
        return self.scope.graph.scale(scale, self.add(unit))

    def density(self, axis: int) -> Value:
        graph, variable = self.scope.graph, self.by_axis[axis]
        if variable.density is not None:
            return variable.density
        assert variable.variance is not None
        precision = graph.numbers.divide(ONE, variable.variance)
        height = graph.product(lowering.applied(graph, "phi", ZERO), graph.power(precision, HALF))
        exponent = graph.product(-HALF, precision, graph.power(graph.variable(axis), TWO))
        return graph.product(height, graph.function("exp", exponent))


def number_from(code: Code, scope: Scope) -> Number:
    if isinstance(value := code(scope), Node):
        raise AccuracyError("quadrature cannot take a law whose spread or support depends on a random effect")
    return value


class Unit:
    """A law of one effect that has a density."""

    def __init__(self, law: Law, compiler: Compiler) -> None:
        self.name, self.literal = law.effects[0].name, isinstance(law, Density)
        self.is_normal = isinstance(law, Normal)
        self.kind, self.pdf = type(law).__name__, None if law.pdf is None else compiler.code(law.pdf)
        self.ends = [None if end.is_infinite else compiler.code(end) for end in law.support]

    def bind(self, variables: Variables) -> Value:
        scope = variables.scope
        if self.is_normal:
            return variables.normal(self.name, ONE)
        if self.pdf is None:
            raise AccuracyError(f"quadrature needs a density, and the {self.kind} law has none")
        span = Range(*(None if end is None else number_from(end, scope) for end in self.ends))  # type: ignore[arg-type]
        axis = variables.next_axis
        density = self.pdf(
            replace(scope, values={**scope.values, self.name: scope.graph.variable(axis)}, known={})
        )
        if self.literal:
            require_nonnegative(scope.graph, density, {axis: span}, self.name, scope.effort)
        return variables.add(Variable(self.name, span, None, density, self.literal))


class Standardised:
    """Any law, through its own `standard`."""

    def __init__(self, law: Law, compiler: Compiler) -> None:
        paths, units = law.standard()
        self.units = [Unit(unit, compiler) for unit in units]
        self.paths = {name: compiler.code(path) for name, path in paths.items()}

    def bind(self, variables: Variables) -> dict[str, Value]:
        values = {unit.name: unit.bind(variables) for unit in self.units}
        inner = replace(variables.scope, values={**variables.scope.values, **values}, known={})
        return {name: path(inner) for name, path in self.paths.items()} if self.paths else values


class Correlated:
    """A normal or t law. Its matrix is factored as L D L' at the point, which decides the rank exactly."""

    def __init__(self, law: Elliptical, compiler: Compiler) -> None:
        self.names = [effect.name for effect in law.effects]
        self.centre = [compiler.code(entry) for entry in law.centre]
        self.matrix = [[compiler.code(entry) for entry in row] for row in law.matrix]
        self.units = [] if isinstance(law, Normal) else [Unit(unit, compiler) for unit in law.spherical()]
        self.radius = compiler.code(law.radius())

    def bind(self, variables: Variables) -> dict[str, Value]:
        scope, graph = variables.scope, variables.scope.graph
        columns = factorise([[number_from(entry, scope) for entry in row] for row in self.matrix], scope)
        if columns is None:
            raise ModelError(
                f"the matrix in the law of {', '.join(self.names)} must be positive semidefinite"
            )
        if self.units:
            values = {unit.name: unit.bind(variables) for unit in self.units}
            radius = self.radius(replace(scope, values=values, known={}))
            parts = [
                graph.product(graph.power(d, HALF), radius, values[self.names[j]]) for j, d, _ in columns
            ]
        else:
            parts = [variables.normal(self.names[j], pivot) for j, pivot, _ in columns]
        return {
            name: graph.combine(
                [(ONE, centre(scope)), *((c[i], z) for (_, _, c), z in zip(columns, parts, strict=True))]
            )
            for i, (name, centre) in enumerate(zip(self.names, self.centre, strict=True))
        }


def factorise(rest: list[list[Number]], scope: Scope) -> list[tuple[int, Number, list[Number]]] | None:
    """The index, pivot and column of L for each positive pivot; None unless positive semidefinite.

    With irrational entries, a pivot that has cancelled to far below the digits asked for counts as zero.
    """
    numbers, columns = scope.graph.numbers, []
    diagonal = [row[j] for j, row in enumerate(rest)]
    for j in range(len(rest)):
        pivot = rest[j][j]
        if may_be_zero(pivot):
            if (
                not is_zero(pivot)
                and numbers.ball(pivot).magnitude > log_size(diagonal[j]) / LN2 - scope.bits - 64
            ):
                raise Imprecise
            if all(may_be_zero(entry) for entry in rest[j][j:]):
                continue
        if may_be_zero(pivot) or sign(pivot) < 0:
            return None
        column = [
            ZERO if i < j else ONE if i == j else numbers.divide(x, pivot) for i, x in enumerate(rest[j])
        ]
        columns.append((j, pivot, column))
        if j + 1 < len(rest):
            rest = [
                [numbers.add(x, -numbers.times(k, y)) for x, y in zip(row, rest[j], strict=True)]
                for row, k in zip(rest, column, strict=True)
            ]
    return columns


def compile_expectation(node: Expectation, compiler: Compiler) -> Code:
    integrand = compiler.code(node.integrand)
    laws = [
        Correlated(law, compiler) if isinstance(law, Elliptical) else Standardised(law, compiler)
        for law in node.laws
    ]

    def mean(scope: Scope) -> Value:
        variables, values = Variables(scope), dict(scope.values)
        for law in laws:
            values |= law.bind(variables)
        # Inner expectations are constants of this integrand, so they need some of the spare bits too.
        inner = replace(scope, values=values, bits=scope.bits + 24, axes=variables.next_axis, known={})
        return _integrate(integrand(inner), variables)

    return mean


def _integrate(integrand: Value, variables: Variables) -> Value:
    scope, graph = variables.scope, variables.scope.graph
    used = graph.node(integrand).axes
    live = {axis: v for axis, v in variables.by_axis.items() if used >> axis & 1 or v.literal}
    if not live:
        return integrand
    if used & ((1 << scope.axes) - 1):
        raise AccuracyError("quadrature cannot take an inner expectation that depends on outer effects")
    if len(live) > MAX_DIMENSION:
        raise AccuracyError(
            f"the expectation has {len(live)} dimensions, and quadrature takes at most {MAX_DIMENSION}: "
            "`estimate()` gives a quasi-Monte Carlo value with its standard error"
        )
    if not scope.careful:
        scope.effort.left += _ALLOWANCE[len(live)]
    if len(live) == 1 and (variance := next(iter(live.values())).variance) is not None:
        value = logistic_mean(graph.node(integrand), variance, graph.numbers, scope.bits, scope.effort)
        if value is not None:
            return value
    names = [""] * scope.axes + [variable.name for variable in variables.by_axis.values()]
    return Quadrature(graph, names, scope.bits, scope.effort).integral(
        graph.product(integrand, *map(variables.density, live)),
        {axis: variable.span for axis, variable in live.items()},
        heavy=[axis for axis, variable in live.items() if variable.variance is None],
    )
