"""A Gauss rule applied to a graph over one box, all nodes at once."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from marginalize.precise import balls, gauss
from marginalize.precise.balls import Ball
from marginalize.precise.constants import Arithmetic, Number, is_zero
from marginalize.precise.graph import External, Node

Side = tuple[float | Fraction, float | Fraction]
Box = tuple[Side, ...]


class Constants:
    """The numbers in a graph as balls, kept from one box to the next."""

    def __init__(self, numbers: Arithmetic) -> None:
        self.numbers = numbers
        self._data: dict[Node, list[Ball]] = {}
        self._exponentials: dict[tuple[Node, int], Ball] = {}

    def of(self, node: Node) -> list[Ball]:
        if node not in self._data:
            self._data[node] = [self.numbers.ball(x) for x in node.data]
        return self._data[node]

    def exponential(self, node: Node, sign: int) -> Ball:
        """exp(sign * the constant term)."""
        if (node, sign) not in self._exponentials:
            offset = self.of(node)[0]
            self._exponentials[node, sign] = balls.exp(offset if sign > 0 else -offset, self.numbers.bits)
        return self._exponentials[node, sign]


class Values:
    """The values of nodes on a grid. A node is computed only along the axes that it depends on."""

    def __init__(
        self, constants: Constants, grid: Mapping[int, Ball], limits: Mapping[Node, Fraction], bits: int
    ) -> None:
        self.constants, self.grid, self.limits, self.bits = constants, grid, limits, bits
        self._known = {node: balls.from_fraction(limit, bits) for node, limit in limits.items()}
        self._growth: dict[tuple[Any, ...], Ball] = {}

    def of(self, node: Node) -> Ball:
        if (value := self._known.get(node)) is None:
            value = self._known[node] = self._compute(node)
        return value

    def _compute(self, node: Node) -> Ball:
        op, bits = node.op, self.bits
        if op in ("affine", "sum", "constant"):
            terms = self._terms(node)
            if not is_zero(node.data[0]) or not terms:
                terms.append(self.constants.of(node)[0])
            return balls.total(terms, bits) if len(terms) > 1 else terms[0]
        if op == "product":
            return self._product([self.of(arg) for arg in sorted(node.args, key=lambda arg: arg.axes)])
        x = node.args[0]
        if op == "exp":
            return self._exp(x, 1)
        if op in ("expit", "softplus"):
            return balls.FUNCTIONS[op](self.of(x), bits, lambda sign: self._exp(x, sign))
        if node.external:
            return self._external(node.external, [self.of(arg) for arg in node.args])
        if op == "power":
            return self._power(self.of(x), node.data[0], self.constants.of(node)[0])
        if op == "select":
            low, high = self.of(x).span()
            if low <= 0 <= high:
                raise balls.Imprecise
            return self.of(node.args[3 if low > 0 else 1])
        return balls.FUNCTIONS[op](self.of(x), bits)

    def _external(self, function: External, args: list[Ball]) -> Ball:
        columns = np.broadcast(*(np.asarray(arg.m, object) for arg in args))
        values = []
        for row in columns:
            value = function.value(*(Ball(m, x.e, x.r, abs(m)) for m, x in zip(row, args, strict=True)))
            assert not isinstance(value, Node)
            values.append(self.constants.numbers.ball(value))
        return balls.gathered(values, columns.shape, self.bits) if columns.shape else values[0]

    def _terms(self, node: Node) -> list[Ball]:
        parts = [self.grid[node.axis]] if node.op == "affine" else map(self.of, node.args)
        return [self._scaled(part, k) for part, k in zip(parts, self.constants.of(node)[1:], strict=True)]

    def _scaled(self, x: Ball, k: Ball) -> Ball:
        if k.top == 1 and not k.r:
            return Ball(x.m if k.m > 0 else -x.m, x.e + k.e, x.r, x.top)
        return balls.times(x, k, self.bits)

    def _product(self, factors: Sequence[Ball]) -> Ball:
        return reduce(lambda x, y: balls.times(x, y, self.bits), factors)

    def _power(self, x: Ball, p: Number, exponent: Ball) -> Ball:
        if isinstance(p, Fraction) and p.denominator <= 2 and p.numerator.bit_length() < 64:
            return balls.whole_power(
                x if p.denominator == 1 else balls.sqrt(x, self.bits), p.numerator, self.bits
            )
        return balls.real_power(x, exponent, self.bits)

    def _exp(self, x: Node, sign: int) -> Ball:
        """exp(sign x), as a product where that shares work: between axes, or between observations."""

        def exp(value: Ball) -> Ball:
            return balls.exp(value if sign > 0 else -value, self.bits)

        if x.op == "affine":
            slope = self.constants.of(x)[1]
            key = (x.axes, sign * slope.m, slope.e, slope.r)
            if key not in self._growth:
                self._growth[key] = exp(self._terms(x)[0])
            factors = [self._growth[key]]
        elif x.op == "sum" and not x.is_univariate and x not in self.limits:
            groups: dict[int, list[Ball]] = {}
            for arg, term in zip(x.args, self._terms(x), strict=True):
                groups.setdefault(arg.axes, []).append(term)
            factors = [exp(balls.total(groups[axes], self.bits)) for axes in sorted(groups)]
        else:
            return exp(self.of(x))
        offset = [] if is_zero(x.data[0]) else [self.constants.exponential(x, sign)]
        return self._product(offset + factors)


class Panel:
    """The product of Gauss rules of the given degrees over a box."""

    def __init__(self, axes: Sequence[int], box: Box, degrees: Sequence[int], most_bits: int) -> None:
        self.axes, self.stored = axes, gauss.stored_bits(most_bits + 16)
        self.rules = [gauss.rule(n, self.stored) for n in degrees]
        ends = [(Fraction(low), Fraction(high)) for low, high in box]
        self.centres = [balls.from_fraction((high + low) / 2, self.stored) for low, high in ends]
        self.radii = [balls.from_fraction((high - low) / 2, self.stored) for low, high in ends]

    def integral(
        self, root: Node, constants: Constants, limits: Mapping[Node, Fraction], bits: int, singly: bool
    ) -> Ball:
        """With `singly` each node has its own exponent: slower, but any range of sizes keeps its digits."""
        grid = self._grid(bits)
        if not singly:
            return self._weighted(Values(constants, grid, limits, bits).of(root), bits)
        shape = tuple(len(nodes) for nodes, _ in self.rules)
        lines = [[Ball(m, x.e, x.r, abs(m)) for m in x.items()] for x in grid.values()]
        values = []
        for index in np.ndindex(shape):
            point = {axis: line[i] for axis, line, i in zip(grid, lines, index, strict=True)}
            values.append(Values(constants, point, limits, bits).of(root))
        return self._weighted(balls.gathered(values, shape, bits), bits)

    def _grid(self, bits: int) -> dict[int, Ball]:
        grid = {}
        for i, axis in enumerate(self.axes):
            nodes = self.rules[i][0].reshape([-1 if j == i else 1 for j in range(len(self.axes))])
            offsets = balls.times(Ball(nodes, -self.stored, 2, 1 << self.stored), self.radii[i], bits)
            grid[axis] = balls.total([offsets, self.centres[i]], bits)
        return grid

    def _weighted(self, values: Ball, bits: int) -> Ball:
        point = bits + 12
        m = np.broadcast_to(np.asarray(values.m, object), [len(nodes) for nodes, _ in self.rules])
        e, r, top = values.e, values.r, values.top
        for _, weights in reversed(self.rules):
            # The weights add up to 2, and each is within 3 units.
            m = m.dot(weights >> (self.stored - point))
            e, r, top = e - point, (r << point + 1) + 3 * len(weights) * (top + r), top << point + 2
        return reduce(lambda x, y: balls.times(x, y, bits), self.radii, Ball(m, e, r, abs(m)))
