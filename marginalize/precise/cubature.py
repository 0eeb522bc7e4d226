"""Adaptive Gauss-Legendre cubature whose error comes from bounds on the integrand, not from its samples.

If f is analytic and below M inside the ellipse with foci -1 and 1 whose semi-axes add up to rho, then the
n-point rule errs by at most (64/15) M rho**(-2 n) / (1 - rho**-2). On a box the errors of the axes add up.
A box is dropped where its volume times a bound on |f| is negligible, and halved where no rule is cheap.
"""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import inf

from marginalize.errors import AccuracyError
from marginalize.precise import balls, gauss
from marginalize.precise.balls import LN2, Ball, Imprecise
from marginalize.precise.blocks import Box, Constants, Panel, Side
from marginalize.precise.bounds import Bounds, Settled, interval
from marginalize.precise.centred import Centred
from marginalize.precise.constants import Arithmetic
from marginalize.precise.effort import Effort, operation_cost
from marginalize.precise.enclosures import HUGE, Enclosure, log_sum, meet, polar
from marginalize.precise.graph import Graph, Node

_ELLIPSES = (1.5, 1.9, 2.5, 3.4, 5.0, 8.0, 14.0, 32.0, 128.0, 2048.0)
_FIRST_ELLIPSE = 2
_FLAT = 4.0  # a box whose bound is within exp(this) of its middle value shows the size of the integral
_PLAIN_SPLITS = 40
_DEEPEST_GUESS = 24.0
_MOST_PROBES, _MOST_STALLS = 4000, 12


def _width(side: Side) -> float:
    low, high = side
    width = float(high) - float(low)
    return width if width > 1e-6 * abs(float(low)) else float(Fraction(high) - Fraction(low))


def halves(side: Side) -> tuple[Side, Side] | None:
    """Cut geometrically across several orders of magnitude, else in the middle."""
    low, high = float(side[0]), float(side[1])
    near, far = max(low, -high, 1.0), max(high, -low)
    if low < 0 < high:
        cut = 0.0 if far > 4 * min(high, -low) > far / 8 or far > 64 else (low + high) / 2
    elif far > 20 * near:
        cut = math.copysign(2.0 ** round(math.log2(near) / 2 + math.log2(far) / 2), low + high)
    else:
        cut = (low + high) / 2
    return ((side[0], cut), (cut, side[1])) if low < cut < high else None


class Patch:
    """A function that has no kink or singular point inside a box, which `cuts` divide along each axis."""

    def __init__(
        self, graph: Graph, root: Node, cuts: dict[int, Sequence[float | Fraction]], effort: Effort
    ) -> None:
        self.graph = graph
        self.root, self.axes, self.effort = root, tuple(cuts), effort
        self.boxes: list[Box] = list(itertools.product(*map(itertools.pairwise, cuts.values())))
        self.bounds = Bounds(root)
        self._seen: dict[Box, list[Enclosure]] = {}
        self._splits = 0
        self._centred: Centred | None = None

    def tightened(self, ceiling: float, region: dict[int, Enclosure]) -> float:
        """The bound on log|f|, improved by the dearer centred form once plain bounds have proved loose."""
        if self._splits < _PLAIN_SPLITS or len(self.axes) > 1 or not self.root.axes or ceiling == inf:
            return ceiling
        self._centred = self._centred or Centred(self.graph, self.root)
        self.effort.spend(self._centred.cost, "locating the mass of the integrand")
        return min(ceiling, self._centred.ceiling(region[self.axes[0]]))

    def region(self, box: Box) -> dict[int, Enclosure]:
        return {axis: interval(float(a), float(b)) for axis, (a, b) in zip(self.axes, box, strict=True)}

    def enclose(self, box: Box, keep: bool = False) -> list[Enclosure]:
        if (known := self._seen.get(box)) is None:
            self.effort.spend(self.bounds.cost, "locating the mass of the integrand")
            known = self.bounds.real(region := self.region(box))
            if (ceiling := self.tightened(known[-1].ceiling, region)) < known[-1].ceiling:
                known[-1] = meet(known[-1], polar(0, -inf, ceiling))
            if keep and len(self._seen) < 200:
                self._seen[box] = known
        return known

    def mass(self, box: Box) -> float:
        """A bound on the logarithm of the integral of |f|."""
        return self.enclose(box, keep=True)[-1].ceiling + _log_volume(box)

    def split(self, box: Box, position: int | None = None) -> list[Box]:
        """Halve one side; by default the one that most loosens the bound."""
        if position is None and len(box) > 1:

            def gain(i: int) -> tuple[float, float]:
                middle = _middle(box[i])
                return -self.enclose((*box[:i], middle, *box[i + 1 :]))[-1].ceiling, _width(box[i])

            position = max(range(len(box)), key=gain)
        i = position or 0
        self._splits += 1
        if (parts := halves(box[i])) is None:
            raise AccuracyError(
                "the integrand has a singular point or a feature that is too narrow to resolve, "
                f"where a standardised effect is {float(box[i][0]):.6g}"
            )
        return [(*box[:i], part, *box[i + 1 :]) for part in parts]


def _log_volume(box: Box) -> float:
    return sum(math.log(_width(side) + 1e-300) for side in box)


def _middle(side: Side) -> Side:
    # Off the centre, where a symmetric integrand may vanish.
    point = 0.53 * float(side[0]) + 0.47 * float(side[1])
    return point, point


def locate(patches: Sequence[Patch]) -> tuple[float, float]:
    """The logarithms of the mass of the heaviest box, roughly, and of a bound on the whole mass.

    The box with the largest bound is halved until that bound is nearly attained, so no peak is overlooked.
    Where terms cancel the bounds close in slowly; then the answer is a guess below the bound.
    """
    order = itertools.count()
    heap = [(-patch.mass(box), next(order), patch, box) for patch in patches for box in patch.boxes]
    heapq.heapify(heap)
    best, stalls = -inf, 0
    for _ in range(_MOST_PROBES):
        bound, _, patch, box = heap[0]
        middle = patch.enclose(tuple(map(_middle, box)))[-1].ceiling + _log_volume(box)
        if -bound < middle + _FLAT or -bound < -HUGE / 10:
            best = middle
            break
        best = max(best, middle - 4) if middle < inf else best
        if stalls > _MOST_STALLS * len(box) and -bound < inf:
            best = max(best, -bound - _DEEPEST_GUESS)
            break
        heapq.heappop(heap)
        parts = [(-patch.mass(part), next(order), patch, part) for part in patch.split(box)]
        stalls += all(entry[0] < bound + 2 for entry in parts) and not patch.enclose(box)[-1].sign
        for entry in parts:
            heapq.heappush(heap, entry)
    return best, log_sum([-entry[0] for entry in heap])


class Cubature:
    """Integrals over boxes, each to exp(`tolerance`), which is `bits` below the size of the whole."""

    def __init__(self, numbers: Arithmetic, bits: int, tolerance: float, effort: Effort) -> None:
        self.numbers, self.bits, self.tolerance, self.effort = numbers, bits, tolerance, effort
        self.constants = Constants(numbers)
        self.errors: list[float] = []  # logarithms
        self._guard = 14
        self._degrees: set[int] = set()

    def parts(self, patch: Patch) -> Iterator[Ball]:
        stack = list(patch.boxes)
        while stack:
            box = stack.pop()
            real, volume = patch.enclose(box), _log_volume(box)
            mass = real[-1].ceiling + volume
            if mass <= self.tolerance:
                self.errors.append(mass)
                continue
            need = mass - self.tolerance
            # A bound far above the integral's size is loose, and a smaller box will tighten it.
            if not need < (self.numbers.bits - 24) * LN2:
                stack += patch.split(box)
                continue
            if len(box) > 1 and (uneven := patch.bounds.uneven_axes(real)):
                sides = [i for i, axis in enumerate(patch.axes) if uneven >> axis & 1]
                stack += patch.split(box, max(sides, key=lambda i: _width(box[i])))
                continue
            settled, change = self._settled(patch, box, real, need)
            plan = self._plan(patch, box, real, need, settled)
            if isinstance(plan, int):
                stack += patch.split(box, plan)
            else:
                self.errors.append(change)
                yield self._integral(patch, box, plan, settled, need)

    def _settled(self, patch: Patch, box: Box, real: list[Enclosure], need: float) -> tuple[Settled, float]:
        """The nodes that their limits may stand in for, and the logarithm of what that changes."""
        margin = need + 6
        if settled := patch.bounds.settled(real, margin):
            size = patch.bounds.complex(patch.region(box), patch.axes[0], real, settled)
            if (change := size + _log_volume(box) + math.log(4 * len(settled)) - margin) < self.tolerance:
                return settled, change
        return {}, -inf

    def _plan(
        self, patch: Patch, box: Box, real: list[Enclosure], need: float, settled: Settled
    ) -> list[int] | int:
        """The degree for each axis, or else the position of the side to halve."""
        # Panels shrink until an ellipse with rho near 2 will do, or a higher degree would cost too much.
        most = min(min(need, self.bits * LN2) / 1.25 + 10, 100 + self.bits / 8, gauss.DEGREES[-1])
        region, base = patch.region(box), _log_volume(box) + math.log(64 / 15) - self.tolerance
        degrees, errors = [], []
        for i in sorted(range(len(box)), key=lambda i: -_width(box[i])):
            nodes, size, rho = self._best_ellipse(patch, region, i, real, settled, base, most)
            if not nodes <= most:
                return i
            degrees.append((i, gauss.degree_for(nodes)))
            errors.append(size + base - (2 * degrees[-1][1] - 1) * math.log(rho))
        self.errors += [error + self.tolerance for error in errors]
        return [degree for _, degree in sorted(degrees)]

    def _best_ellipse(
        self,
        patch: Patch,
        region: dict[int, Enclosure],
        position: int,
        real: list[Enclosure],
        settled: Settled,
        base: float,
        most: float,
    ) -> tuple[float, float, float]:
        """The fewest nodes, with log M and rho of the ellipse that allows them."""
        axis = patch.axes[position]
        centre, radius = (
            (region[axis].high + region[axis].low) / 2,
            (region[axis].high - region[axis].low) / 2,
        )

        def attempt(rho: float) -> tuple[float, float, float]:
            self.effort.spend(1.5 * patch.bounds.cost, "bounding the integrand off the real line")
            reach, height = radius * (rho + 1 / rho) / 2, radius * (rho - 1 / rho) / 2
            around = {**region, axis: interval(centre - reach, centre + reach, height)}
            size = patch.tightened(patch.bounds.complex(around, axis, real, settled), around)
            return (size + base) / (2 * math.log(rho)) + 0.5, size, rho

        # Smaller ellipses than this could not do even if |f| were no larger on them than on the box.
        least = math.exp(min((real[-1].ceiling + base) / (2 * most), 7))
        usable = [rho for rho in _ELLIPSES if rho > least * 0.9]
        at = max(len(usable) - len(_ELLIPSES) + _FIRST_ELLIPSE, 0)
        best = attempt(usable[at])
        for ladder in (usable[at + 1 :] if best[0] < inf else [], usable[:at][::-1]):
            start = best
            for rho in ladder:
                if best[0] <= 4 or ((other := attempt(rho))[0] >= best[0] and best[0] < inf):
                    break
                best = other
            if best is not start:
                break
        return best

    def _integral(self, patch: Patch, box: Box, degrees: list[int], settled: Settled, need: float) -> Ball:
        """Apply the rule, with more bits and then node by node while rounding exceeds the tolerance."""
        most, points = self.numbers.bits, math.prod(degrees)
        limits = {node: limit for node, (limit, _) in settled.items()}
        size = operation_cost(self.bits) * patch.bounds.operations
        for n in set(degrees) - self._degrees:  # as if no rule were kept, so that calls are reproducible
            self.effort.spend(n * n * (0.3 + operation_cost(most) / 25), "computing Gauss rules")
            self._degrees.add(n)
        panel, allowed = Panel(patch.axes, box, degrees, most), self.tolerance / LN2 + 1
        needed = max(int(need / LN2), 10)
        bits, best = min(needed + self._guard, most), None
        if any(node.external for node in patch.bounds.nodes):
            bits = most  # they take the error of an argument for cancellation of their own
        for singly in (False, False, True, True):
            share = 10 if singly else 0.4 / len(box) ** 2
            self.effort.spend(
                points * size * share + 15 * len(patch.bounds.nodes), "evaluating the integrand"
            )
            try:
                value = panel.integral(patch.root, self.constants, limits, bits, singly)
            except Imprecise:
                bits = most
                continue
            if not value.r or value.error_magnitude <= allowed:
                return value
            excess = int(value.error_magnitude - allowed) + 4
            if best is None or value.error_magnitude < best.error_magnitude:
                best = value
            if singly and bits == most:
                break
            self._guard = min(self._guard + min(excess, 8), 48)
            bits = min(bits + excess, most)
        if best is None:
            raise Imprecise
        return best

    def total(self, parts: Sequence[Ball]) -> Ball:
        """The sum, with every error so far, doubled for the rounding of the bounds themselves."""
        error = max(log_sum(self.errors), self.tolerance - 10)
        return balls.total([*parts, Ball(0, math.ceil(error / LN2) + 1, 1, 0)], self.numbers.bits)
