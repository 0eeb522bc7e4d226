"""A rule of quadrature applied to a graph over one box, all nodes at once."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from marginalize.precise import balls, gauss
from marginalize.precise.ball_functions import FUNCTIONS
from marginalize.precise.balls import Ball
from marginalize.precise.constants import HALF, ONE, Arithmetic, Number, is_zero
from marginalize.precise.graph import External, Node

Side = tuple[float | Fraction, float | Fraction]
Box = tuple[Side, ...]
_FEW_NODES = 8  # below this a recurrence is not worth starting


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
        self,
        constants: Constants,
        grid: Mapping[int, Ball],
        limits: Mapping[Node, Fraction],
        bits: int,
        start: "Values | None" = None,
    ) -> None:
        """If the grid is evenly spaced, `start` has the first three nodes of each axis, with more bits."""
        self.constants, self.grid, self.limits, self.bits = constants, grid, limits, bits
        self.start = start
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
            return FUNCTIONS[op](self.of(x), bits, lambda sign: self._exp(x, sign))
        if node.external:
            return self._external(node.external, [self.of(arg) for arg in node.args])
        if op == "power":
            return self._power(self.of(x), node.data[0], self.constants.of(node)[0])
        if op == "select":
            low, high = self.of(x).span()
            if low <= 0 <= high:
                raise balls.Imprecise
            return self.of(node.args[3 if low > 0 else 1])
        return FUNCTIONS[op](self.of(x), bits)

    def _external(self, function: External, args: list[Ball]) -> Ball:
        columns = np.broadcast(*(np.asarray(arg.m, object) for arg in args))
        values = []
        for row in columns:
            value = function.value(*(Ball(m, x.e, x.r, abs(m)) for m, x in zip(row, args, strict=True)))
            assert not isinstance(value, Node)
            values.append(self.constants.numbers.ball(value))
        return balls.gathered(values, columns.shape, self.bits) if columns.shape else values[0]

    def _terms(self, node: Node, axes: int | None = None) -> list[Ball]:
        factors = self.constants.of(node)[1:]
        if node.op == "affine":
            return [self._scaled(self.grid[node.axis], factors[0])]
        terms = zip(node.args, factors, strict=True)
        return [self._scaled(self.of(term), k) for term, k in terms if axes in (None, term.axes)]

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
        if x.op == "affine":
            slope = self.constants.of(x)[1]
            key = (x.axes, sign * slope.m, slope.e, slope.r)
            if key not in self._growth:
                self._growth[key] = self._exp_of_terms(x, x.axes, sign)
            factors = [self._growth[key]]
        elif x.op == "sum" and x not in self.limits and (self.start or not x.is_univariate):
            factors = [self._exp_of_terms(x, axes, sign) for axes in sorted({arg.axes for arg in x.args})]
        else:
            return balls.exp(self.of(x) if sign > 0 else -self.of(x), self.bits)
        offset = [] if is_zero(x.data[0]) else [self.constants.exponential(x, sign)]
        return self._product(offset + factors)

    def _exp_of_terms(self, x: Node, axes: int, sign: int) -> Ball:
        degree = max(self._degree(term) for term in x.args or [x] if term.axes == axes)
        if self.start and degree <= 2 and (line := self.grid[axes.bit_length() - 1].m).size >= _FEW_NODES:
            value = balls.exp_of_polynomial(
                self.start._part(x, axes, sign), degree == 2, line.size, self.bits
            )
            if value is not None:
                return Ball(value.m.reshape(line.shape), value.e, value.r, value.top)
        return balls.exp(self._part(x, axes, sign), self.bits)

    def _part(self, x: Node, axes: int, sign: int) -> Ball:
        """The terms of sign * x that depend on just these axes."""
        terms = self._terms(x, axes)
        value = balls.total(terms, self.bits) if len(terms) > 1 else terms[0]
        return value if sign > 0 else -value

    def _degree(self, x: Node) -> int:
        """Of a power of one variable; 3 stands for anything beyond a square."""
        if x in self.limits:
            return 3
        if x.op == "power" and x.data[0] == 2:
            return 2 * self._degree(x.args[0])
        return 1 if x.op == "affine" else 3


class Panel(ABC):
    """The product of one rule for each axis over a box."""

    def __init__(self, axes: Sequence[int], shape: Sequence[int]) -> None:
        self.axes, self.shape = axes, tuple(shape)

    @abstractmethod
    def _nodes(self, i: int, bits: int) -> Ball:
        """Those of the i-th axis."""

    @abstractmethod
    def _weighted(self, values: Ball, bits: int) -> Ball:
        """The rule's sum, for values that have its shape."""

    @abstractmethod
    def _start(self, constants: Constants, bits: int) -> Values | None:
        """What `Values` takes as its `start`."""

    def integral(
        self, root: Node, constants: Constants, limits: Mapping[Node, Fraction], bits: int, singly: bool
    ) -> Ball:
        """With `singly` each node has its own exponent: slower, but any range of sizes keeps its digits."""
        grid = {}
        for i, axis in enumerate(self.axes):
            x, shape = self._nodes(i, bits), [-1 if other == axis else 1 for other in self.axes]
            grid[axis] = Ball(x.m.reshape(shape), x.e, x.r, x.top)
        if not singly:
            x = Values(constants, grid, limits, bits, self._start(constants, bits)).of(root)
            m = np.broadcast_to(np.asarray(x.m, object), self.shape)
            return self._weighted(Ball(m, x.e, x.r, x.top), bits)
        lines = [[Ball(m, x.e, x.r, abs(m)) for m in x.items()] for x in grid.values()]
        values = [
            Values(constants, dict(zip(grid, point, strict=True)), limits, bits).of(root)
            for point in itertools.product(*lines)
        ]
        return self._weighted(balls.gathered(values, self.shape, bits), bits)


class GaussPanel(Panel):
    """Gauss-Legendre rules of the given degrees."""

    def __init__(self, axes: Sequence[int], box: Box, degrees: Sequence[int], most_bits: int) -> None:
        super().__init__(axes, degrees)
        self.stored = gauss.stored_bits(most_bits + 16)
        self.rules = [gauss.rule(n, self.stored) for n in degrees]
        ends = [(Fraction(low), Fraction(high)) for low, high in box]
        self.centres = [balls.from_fraction((high + low) / 2, self.stored) for low, high in ends]
        self.radii = [balls.from_fraction((high - low) / 2, self.stored) for low, high in ends]

    def _nodes(self, i: int, bits: int) -> Ball:
        offsets = balls.times(Ball(self.rules[i][0], -self.stored, 2, 1 << self.stored), self.radii[i], bits)
        return balls.total([offsets, self.centres[i]], bits)

    def _start(self, constants: Constants, bits: int) -> None:
        return None

    def _weighted(self, values: Ball, bits: int) -> Ball:
        point = bits + 12
        m, e, r, top = values.m, values.e, values.r, values.top
        for _, weights in reversed(self.rules):
            # The weights add up to 2, and each is within 3 units.
            m = m.dot(weights >> (self.stored - point))
            e, r, top = e - point, (r << point + 1) + 3 * len(weights) * (top + r), top << point + 2
        return reduce(lambda x, y: balls.times(x, y, bits), self.radii, Ball(m, e, r, abs(m)))


class EvenPanel(Panel):
    """Equal weights at those odd multiples of half a step that lie in the box, its upper ends left out."""

    def __init__(self, axes: Sequence[int], box: Box, steps: Sequence[Fraction]) -> None:
        self.steps = steps
        self.spans = [
            [math.ceil(Fraction(end) / step - HALF) for end in side]
            for side, step in zip(box, steps, strict=True)
        ]
        super().__init__(axes, [stop - start for start, stop in self.spans])

    def _start(self, constants: Constants, bits: int) -> Values:
        bits += 2 * max(self.shape).bit_length() + 8  # for extrapolating from three nodes
        return Values(
            constants, {axis: self._nodes(i, bits, 3) for i, axis in enumerate(self.axes)}, {}, bits
        )

    def _nodes(self, i: int, bits: int, count: int = 0) -> Ball:
        first = 2 * self.spans[i][0] + 1
        stop = first + 2 * (count or self.shape[i])
        odd = Ball(np.arange(first, stop, 2).astype(object), -1, 0, max(-first, stop))
        return balls.times(odd, balls.from_fraction(self.steps[i], bits), bits)

    def _weighted(self, values: Ball, bits: int) -> Ball:
        m, volume = values.m.sum(), balls.from_fraction(math.prod(self.steps, start=ONE), bits)
        return balls.times(Ball(m, values.e, values.r * values.m.size, abs(m)), volume, bits)
