"""A kink along a line through two effects that are bounded, or that have kinks of their own.

The cell is cut into rectangles that the line misses and rectangles whose diagonal it is. Each of the latter
is two triangles, and a triangle is the image of a square under (y, s) -> apex + (y, y s). Powers of the
distances from the apex stay products, so a density may be singular there.
"""

import itertools
from collections.abc import Callable, Iterator

from marginalize.errors import AccuracyError
from marginalize.precise.arithmetic.numbers import HALF, MINUS_ONE, ONE, ZERO, Number, is_zero, midpoint, sign
from marginalize.precise.effort import Effort
from marginalize.precise.graph.builder import Graph
from marginalize.precise.graph.vertices import Node, Value, is_linear_form
from marginalize.precise.quadrature.cells import Cell, Cutter, Oblique, Ranges
from marginalize.precise.quadrature.zeros import Range, Zeros, factors, value_at


def wedges(graph: Graph, whole: Cell, effort: Effort) -> Iterator[Cell]:
    """Cells with no kink inside, whose integrals add up to that of the whole."""
    cutter = Cutter(graph, effort)
    pending = list(Cutter(graph, effort, lenient=True).cells(whole.integrand, whole.ranges))
    while pending:
        cell = pending.pop()
        try:
            yield from list(cutter.cells(cell.integrand, cell.ranges))
        except Oblique as oblique:
            pending += _Line(cutter, oblique.guard).parts(cell)


def _unfollowable() -> AccuracyError:
    return AccuracyError(
        "the integrand has kinks or singular points along a curve, or along more linear forms "
        "of the effects than quadrature can follow: `estimate()` gives a quasi-Monte Carlo value"
    )


class _Line:
    """Where a linear form in the variables u and v is zero."""

    def __init__(self, cutter: Cutter, form: Node) -> None:
        if not is_linear_form(form) or len(form.args) != 2:
            raise _unfollowable()
        self.cutter, self.graph, self.form = cutter, cutter.graph, form
        self.slopes = {term.axis: term.data[1] for term in form.args}
        self.u, self.v = self.slopes

    def _across(self, axis: int, x: Number) -> Number:
        """The other variable, where this one is x."""
        numbers, other = self.graph.numbers, self.u + self.v - axis
        level = numbers.add(self.form.data[0], numbers.times(self.slopes[axis], x))
        return -numbers.divide(level, self.slopes[other])

    def _rectangles(self, ranges: Ranges, marks: list[Number]) -> list[Ranges]:
        """Cut where the line meets a side, and where u is at a mark."""
        u, v = self.u, self.v
        points = {
            u: [*marks, *(self._across(v, x) for x in _ends(ranges[v]))],
            v: [self._across(u, x) for x in (*marks, *_ends(ranges[u]))],
        }
        sides = (self.cutter.pieces(ranges[axis], [Zeros(points[axis])], singular=False) for axis in (u, v))
        return [ranges | {u: a, v: b} for (a, _), (b, _) in itertools.product(*sides)]

    def _crosses(self, ranges: Ranges) -> bool:
        x, span = midpoint(self._across(self.u, ranges[self.u].inside())), ranges[self.v]
        return (span.low is None or midpoint(span.low) < x) and (span.high is None or x < midpoint(span.high))

    def parts(self, cell: Cell) -> Iterator[Cell]:
        crossed = [ranges for ranges in self._rectangles(cell.ranges, []) if self._crosses(ranges)]
        # Both ends of the diagonal may be singular, so it is halved and each half has its own apex.
        middles: list[Number] = [ranges[self.u].inside(HALF) for ranges in crossed]
        for ranges in self._rectangles(cell.ranges, middles):
            if self._crosses(ranges):
                yield from self._triangles(cell.integrand, ranges, middles[0])
            else:
                point: dict[int, Number] = {axis: span.inside() for axis, span in ranges.items()}
                yield Cell(self.graph.node(self._branch(cell.integrand, point)), ranges)

    def _triangles(self, integrand: Node, ranges: Ranges, middle: Number) -> Iterator[Cell]:
        graph, numbers, span = self.graph, self.graph.numbers, ranges[self.u]
        outer, outward = (span.high, ONE) if span.inside() > midpoint(middle) else (span.low, MINUS_ONE)
        start, run = (middle, outward) if outer is None else (outer, numbers.add(middle, -outer))
        apex = {self.u: start, self.v: self._across(self.u, start)}
        rise = -numbers.divide(numbers.times(run, self.slopes[self.u]), self.slopes[self.v])
        step, area = {self.u: run, self.v: rise}, numbers.size(numbers.times(run, rise))
        for long, short in itertools.permutations(apex):
            y = graph.variable(long)
            shares = {long: y, short: graph.product(y, graph.variable(short))}
            moved = {i: graph.add(apex[i], graph.scale(step[i], shares[i])) for i in apex}
            point = {i: value_at(graph, moved[i], dict.fromkeys(apex, HALF)) for i in apex}
            mapped = graph.product(graph.substitute(self._branch(integrand, point), moved), area, y)
            square = {long: Range(ZERO, None if outer is None else ONE), short: Range(ZERO, ONE)}
            yield Cell(graph.node(mapped), ranges | square)

    def _branch(self, integrand: Node, point: dict[int, Number]) -> Value:
        """The integrand on the point's side of the line."""
        graph = self.graph

        def rule(node: Node, new: Callable[[Node], Value]) -> Value | None:
            if node.op != "select" or not (found := list(factors(graph, node.args[0]))):
                return None
            if not all(map(self._is_same, found)) or node.args[0].axes != self.form.axes:
                return None
            return new(node.args[2 + sign(value_at(graph, node.args[0], point))])

        if (branch := graph.rewritten(integrand, rule)) is integrand:
            raise _unfollowable()  # it is a singular line, not a kink
        return branch

    def _is_same(self, other: Node) -> bool:
        if other is self.form or not is_linear_form(other) or other.axes != self.form.axes:
            return other is self.form
        slope = next(term.data[1] for term in other.args if term.axis == self.u)
        return is_zero(self.graph.combine([(slope, self.form), (-self.slopes[self.u], other)]))


def _ends(span: Range) -> list[Number]:
    return [end for end in (span.low, span.high) if end is not None]
