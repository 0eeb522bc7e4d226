"""An integrand with numbers for its constants: its values, and its bounds on intervals, boxes and tails."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate, repeat
from typing import Any

from marginalize.precise.proof.balls import INFINITY, ONE, ZERO, Ball, Effort, NoBound, arb
from marginalize.precise.proof.boxes import Box
from marginalize.precise.proof.graph import SWITCHES, VARIABLE, Graph, Node
from marginalize.precise.proof.intervals import UNIT, Interval
from marginalize.precise.proof.operations import AT_A_POINT, ON_A_BOX, ON_A_TAIL, ON_AN_INTERVAL, Rules
from marginalize.precise.proof.tails import Growth

# What one node's bound costs, in operations on balls.
_INTERVAL_COST, _BOX_COST, _TAIL_COST = 8, 20, 40

_AT_POINTS: Rules = {name: lambda *args, f=f: list(map(f, *args)) for name, f in AT_A_POINT.items()}
# f(x) from exp(x) or exp(-x): the sign, and the way from those values to f's.
_FROM_EXP: dict[str, tuple[int, Callable[[Iterable[Ball]], list[Ball]]]] = {
    "exp": (1, list),
    "expit": (-1, lambda powers: [ONE / (ONE + y) for y in powers]),
    "softplus": (1, lambda powers: list(map(arb.log1p, powers))),
}


@dataclass(frozen=True)
class Survey:
    """What holds on a real interval: each node's range, and each switch's branch (None if it may change)."""

    ranges: Mapping[Node, Interval]
    branches: Mapping[Node, Node | None]

    @property
    def is_smooth(self) -> bool:
        return None not in self.branches.values()


class Integrand:
    """The bounds raise `NoBound` where they cannot show the function to be real, finite or analytic."""

    def __init__(self, graph: Graph, constants: Mapping[Node, Ball], effort: Effort) -> None:
        self.graph, self.constants, self._effort = graph, constants, effort
        # A constant without a value may lie in a branch that is never taken.
        self._ranges = {node: Interval.of(ball) for node, ball in constants.items() if ball.is_finite()}
        self._boxes = {node: Box(interval) for node, interval in self._ranges.items()}

    def at(self, points: list[Ball], fixed: Mapping[Node, Ball], branches: Mapping[Node, Any]) -> list[Ball]:
        """The values on the given branches, with the nodes in `fixed` held at those numbers."""
        known = self._columns(len(points), fixed) | {VARIABLE: points}
        return _evaluate(self.graph.root, known, _AT_POINTS, branches)

    def on_grid(self, h: Ball, n: int) -> list[Ball]:
        """The values at kh for |k| <= n, without switches. The exp of a line takes one product a point."""
        known = self._columns(2 * n + 1, {})
        ends = {node: [ball] * 2 for node, ball in self.constants.items()} | {VARIABLE: [-h * n, h * n]}
        for node in self.graph.nodes:
            if node.op in _FROM_EXP and node.args[0] in self.graph.lines:
                first, last = _evaluate(node.args[0], ends, _AT_POINTS, {})
                sign, finish = _FROM_EXP[node.op]
                ratio = (sign * (last - first) / (2 * n)).exp()
                known[node] = finish(
                    accumulate(repeat(ratio, 2 * n), operator.mul, initial=(sign * first).exp())
                )
        if self.graph.root not in known:
            known[VARIABLE] = list(accumulate(repeat(h, 2 * n), initial=-h * n))
        return _evaluate(self.graph.root, known, _AT_POINTS, {})

    def _columns(self, size: int, fixed: Mapping[Node, Ball]) -> dict[Node, list[Ball]]:
        self._effort.spend(size * (len(self.graph.nodes) - len(self.constants)))
        return {node: [ball] * size for node, ball in {**self.constants, **fixed}.items()}

    def survey(self, span: Interval) -> Survey:
        self._effort.spend(_INTERVAL_COST * len(self.graph.nodes))
        known, branches = {**self._ranges, VARIABLE: span}, dict[Node, Node | None]()
        _evaluate(self.graph.root, known, ON_AN_INTERVAL, branches, lambda test: test)
        return Survey(known, branches)

    def largest(self, box: Box, fixed: Mapping[Node, Box], branches: Mapping[Node, Any]) -> Ball:
        """A bound on the modulus of the given branches' continuation, which is then analytic on the box."""
        self._effort.spend(_BOX_COST * len(self.graph.nodes))
        known = {**self._boxes, **fixed, VARIABLE: box}
        return _evaluate(self.graph.root, known, ON_A_BOX, branches).largest

    def growth(self, edge: Ball) -> Growth:
        """A bound from `edge` outwards, in terms of |t|."""
        self._effort.spend(_TAIL_COST * len(self.graph.nodes))
        start = abs(edge)
        known = {node: Growth(start, interval) for node, interval in self._ranges.items()}
        known[VARIABLE] = Growth(start, UNIT if edge > ZERO else -UNIT, UNIT)
        return _evaluate(self.graph.root, known, ON_A_TAIL, {}, lambda test: test.factor)

    def tail(self, edge: Ball) -> Ball:
        """A bound on the integral of the absolute value from `edge` outwards; infinite if none is found."""
        try:
            mass = self.growth(edge).mass()
        except NoBound:
            return INFINITY
        return mass if mass.is_finite() else INFINITY


def _evaluate(
    root: Node,
    known: dict[Node, Any],
    rules: Rules,
    branches: Any,
    signs: Callable[[Any], Interval] | None = None,
) -> Any:
    """Fill `known` up to the root. With `signs`, which reads a test's value, `branches` is filled too."""

    def value(node: Node) -> Any:
        if node in known:
            return known[node]
        if signs and node.op in SWITCHES:
            branches[node] = _branch(node, signs(value(node.args[0])))
        if branch := branches.get(node):
            result = value(branch)
        elif node.op in rules:
            result = rules[node.op](*map(value, node.args))
        else:
            raise NoBound
        known[node] = result
        return result

    return value(root)


def _branch(switch: Node, test: Interval) -> Node | None:
    """The branch that gives the value wherever the test lies in this interval, if one does."""
    _, below, at, above = switch.args
    continuous = switch.op != "step"
    if test.lo > ZERO or (continuous and test.lo.is_zero()):
        return above
    if test.hi < ZERO or (continuous and test.hi.is_zero()):
        return below
    return at if test.largest.is_zero() else None
