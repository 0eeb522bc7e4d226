"""The log likelihood of a long cluster as one concave function of the effect.

Term by term its bounds are slow, and too high by the number of rows times the width of a box, since the
rows' slopes cancel only in the sum. A concave function lies below its tangent, which takes one pass.
"""

from collections import defaultdict
from collections.abc import Callable
from math import inf

from marginalize.precise.arithmetic.doubles import up
from marginalize.precise.arithmetic.numbers import ONE, ZERO, Number
from marginalize.precise.bounds.asymptotics import Expansion
from marginalize.precise.bounds.enclosures import Enclosure, constant, meet, near, rectangle, scaled, total
from marginalize.precise.bounds.monomials import Series
from marginalize.precise.functions import TABLE
from marginalize.precise.graph.builder import Graph
from marginalize.precise.graph.vertices import External, Node, Value

_FEWEST_TERMS = 24
_EDGE = 30.0  # tangents are taken no farther out than this
_SLACK = 1e-11  # relative, for the rounding in one row's tangent
Term = tuple[Number, Number, Number]  # k, c and a in k f(c + a t)


def with_long_sums(g: Graph, integrand: Value) -> Value:
    """For a function of one variable. The bound on a tail is crude, so the density must be a normal one."""

    def rule(node: Node, new: Callable[[Node], Value]) -> Value | None:
        if node.op != "exp" or (exponent := node.args[0]).op != "sum" or len(exponent.args) < _FEWEST_TERMS:
            return None
        groups: dict[str, list[Term]] = defaultdict(list)
        rest: list[tuple[Number, Value]] = [(ONE, exponent.data[0])]
        slope: Number = ZERO
        for k, term in exponent.terms():
            convex = TABLE[term.op].convex if term.op in TABLE else None
            if convex and term.args[0].op == "affine" and constant(k).sign == -convex[0]:
                groups[term.op].append((k, term.args[0].data[0], term.args[0].data[1]))
            elif term.op == "affine":
                slope = g.numbers.times(k, term.data[1])  # in a sum it has no constant term
            else:
                rest.append((k, new(term)))
        if sum(map(len, groups.values())) < _FEWEST_TERMS:
            return None
        whole = g.external(_ConcaveSum(g, groups, slope).external(), g.variable(node.axis))
        return g.function("exp", g.combine([*rest, (ONE, whole)]))

    return g.rewritten(integrand, rule) if g.size >= _FEWEST_TERMS else integrand


def _spanned(t: Enclosure, a: Enclosure) -> Enclosure:
    """t times any real number of an interval."""
    ends = [scaled(t, near(end)) for end in (a.low, a.high)]
    return rectangle(min(z.low for z in ends), max(z.high for z in ends), max(z.imag for z in ends))


class _ConcaveSum:
    """slope * t plus terms that are each concave and negative."""

    def __init__(self, g: Graph, groups: dict[str, list[Term]], slope: Number) -> None:
        self.numbers, self.slope, self.steepness = g.numbers, slope, constant(slope)
        self.count = sum(map(len, groups.values()))
        with g.numbers.blocks(g.numbers.bits) as b:
            self.columns = {
                name: [b.array([g.numbers.ball(x) for x in column]) for column in zip(*terms, strict=True)]
                for name, terms in groups.items()
            }
        self.enclosed = {
            name: [tuple(map(constant, term)) for term in terms] for name, terms in groups.items()
        }
        self.hulls = {
            name: [
                rectangle(min(x.low for x in column), max(x.high for x in column))
                for column in zip(*terms, strict=True)
            ]
            for name, terms in self.enclosed.items()
        }
        # Doubles stand for the numbers only if all are known to about their precision.
        self.is_sharp = all(
            x.high - x.low <= 1e-13 * abs(x.low) + 1e-200 and x.ceiling < 100
            for x in (
                self.steepness,
                *(x for terms in self.enclosed.values() for term in terms for x in term),
            )
        ) and all(x.ceiling < 12 for _, *hulls in self.hulls.values() for x in hulls)

    def external(self) -> External:
        return External(self.value, self.bound, cost=6 * self.count, bound_cost=self.count, tail=self.tail)

    def value(self, t: Number) -> Number:
        numbers = self.numbers
        result = numbers.times(self.slope, t)
        with numbers.blocks(numbers.bits) as b:
            for name, (k, c, a) in self.columns.items():
                values = b.function(TABLE[name], b.total([b.scaled(a, numbers.ball(t)), c]))
                result = numbers.add(result, b.plain_sum(b.times(k, values), (len(self.enclosed[name]),)))
        return result

    def tail(self, e: Expansion, t: Series) -> Series:
        line = e.scaled(t, self.slope if self.steepness.sign else self.steepness)
        return e.plus(line, rectangle(-inf, 0.0))

    def bound(self, t: Enclosure) -> Enclosure:
        """The function's own rule, over the hull of all its arguments, shows that the sum is analytic."""
        parts, height = [scaled(t, self.steepness)], 0.0
        for name, (k, c, a) in self.hulls.items():
            steepest, rule = max(a.high, -a.low), TABLE[name].bound
            assert rule is not None
            values = rule(total([c, _spanned(t, a)]))
            parts.append(
                scaled(values, rectangle(k.low * len(self.enclosed[name]), k.high * len(self.enclosed[name])))
            )
            height = max(height, steepest * t.imag)
        result = total(parts)
        if not (self.is_sharp and height <= 1 and t.ceiling < 14):
            return result
        return meet(result, rectangle(-inf, self._tangent(t), result.imag))

    def _tangent(self, t: Enclosure) -> float:
        """At least the real part: the tangent at the middle, and what curvature adds off the real line."""
        middle = (t.low + t.high) / 2
        radius, slope = up(t.high, -middle), self.steepness.low
        level, bend, size = slope * middle, 0.0, abs(slope) * (abs(middle) + radius)
        for name, terms in self.enclosed.items():
            convex = TABLE[name].convex
            assert convex is not None
            for weight, offset, rate in terms:
                k, a = abs(weight.low), rate.low
                x = offset.low + a * middle
                at = x if -_EDGE < x < _EDGE else _EDGE if x > 0 else -_EDGE
                value, rise, curvature = convex[1](at, x, abs(a) * radius)
                level -= k * (value + rise * (x - at))
                slope -= k * rise * a
                bend += k * curvature * a * a
                size += k * (value + abs(rise) * (abs(offset.low) + abs(a) * (abs(middle) + radius) + _EDGE))
        slack = _SLACK + 1e-15 * self.count
        return up(level, abs(slope) * radius, t.imag and bend * t.imag * t.imag * 0.55, slack * (size + 1))
