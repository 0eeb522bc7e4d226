"""Counting the roots of an equation whose form does not show that it has only one.

The range is bisected until, in every cell, the slope keeps one sign or the values miss the level. Sampling
could not do this, as a narrow bump hides two roots. Points that differ only in their level share the cells.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marginalize.derivation.roots.cells import Bounds, Boxes, Side, Value, take
from marginalize.symbolic.building import locked, names_in, symbol, unsigned
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.nodes.binding import Node
from marginalize.symbolic.nodes.root import OnlyRoot, Root
from marginalize.symbolic.numbers import Floats

Integers = NDArray[Any]
_ROUNDS = 48
_MAX_CELLS = 100_000  # of one equation
_MAX_CELLS_OF_INTEGRALS = 12_000
_EQUATIONS = 1024  # at a time
_FIRST_CELLS = 32
_FAR = 2.0**30  # a tail that is not settled from here on will not be


class Count(IntEnum):
    NONE = 0
    AT_MOST_ONE = 1
    SEVERAL = 2
    UNKNOWN = 3


@dataclass(frozen=True)
class _Cells:
    """In order, equation by equation. `direction` is the sign of the slope where that is known, else 0."""

    equation: Integers
    low: Floats
    high: Floats
    direction: Integers
    least: Floats  # bounds on the values over the cell
    most: Floats
    below: Floats  # bounds on the value at one place in it
    above: Floats


class Counter:
    """The equation of a `Root`, compiled as side(unknown) = level."""

    def __init__(self, root: Root) -> None:
        name = root.variable.name
        constant, side = unsigned(root.body).as_independent(symbol(name), as_Add=True)
        self._side, self._level = Side(side, name), Value(-constant)
        self._limits = [float(end) if end.is_infinite else Value(unsigned(end)) for end in root.limits]
        self._budget = _MAX_CELLS_OF_INTEGRALS if side.has(Node) else _MAX_CELLS
        if any(name in names_in(inner) for inner in side.atoms(Root)):
            self._budget = 0  # nothing bounds a root's curvature
        self._shared = sorted(names_in(side, *root.limits) - {name})

    @np.errstate(all="ignore")
    def __call__(self, arrays: Mapping[str, Floats], inexact: Collection[str] = ()) -> Integers:
        """The `Count` at each point, flattened. The arrays named in `inexact` hold the nearest doubles."""
        flat = dict(zip(arrays, (own.ravel() for own in np.broadcast_arrays(*arrays.values())), strict=True))
        size = len(next(iter(flat.values()), [0]))
        boxes = {
            name: (np.nextafter(x, -np.inf), np.nextafter(x, np.inf)) if name in inexact else (x, x)
            for name, x in flat.items()
        }
        levels = np.array([np.broadcast_to(end, size) for end in self._level(boxes)])
        keys = np.column_stack([np.zeros(size), *(flat[name] for name in self._shared)])
        points = np.flatnonzero(np.isfinite(keys).all(1) & np.isfinite(levels).all(0))
        _, first, equation = np.unique(keys[points], axis=0, return_index=True, return_inverse=True)
        counts, equation = np.full(size, Count.UNKNOWN), equation.ravel()
        for start in range(0, len(first), _EQUATIONS):
            chosen, own = (
                points[first[start : start + _EQUATIONS]],
                equation // _EQUATIONS == start // _EQUATIONS,
            )
            others = take({name: boxes[name] for name in self._shared}, chosen)
            counts[points[own]] = self._count(others, equation[own] - start, levels[:, points[own]])
        return counts

    def _count(self, others: Boxes, equation: Integers, levels: Floats) -> Integers:
        size = equation.max() + 1
        lowest, highest = np.full(size, np.inf), np.full(size, -np.inf)
        np.minimum.at(lowest, equation, levels[0])
        np.maximum.at(highest, equation, levels[1])
        cells, is_settled = self._bisect(others, lowest, highest)
        runs, least, most = self._runs(cells, others)
        possible, start = np.zeros(len(equation), int), np.searchsorted(runs, equation)
        for rank in range(np.bincount(runs, minlength=1).max()):
            run = np.minimum(start + rank, len(runs) - 1)
            is_own = (start + rank < len(runs)) & (runs[run] == equation)
            possible += is_own & ~((levels[1] < least[run]) | (levels[0] > most[run]))
        counts = np.where(is_settled[equation] & (possible < 2), possible, Count.UNKNOWN)
        if len(equation) == 1 and counts[0] == Count.UNKNOWN and _crossings(cells, *levels) > 1:
            counts[0] = Count.SEVERAL
        return counts

    def _bisect(self, others: Boxes, lowest: Floats, highest: Floats) -> tuple[_Cells, NDArray[np.bool_]]:
        """The cells, and for each equation whether all of its own are settled."""
        size = len(lowest)
        ends = [
            np.broadcast_to(end if isinstance(end, float) else end(others)[side], size)
            for side, end in enumerate(self._limits)
        ]
        is_settled, spent, done = ends[0] < ends[1], np.zeros(size, int), []
        equation, low, high = _first_cells(*ends)
        for left in reversed(range(_ROUNDS)):
            value, slope, centre = self._side.over(low, high, take(others, equation))
            direction = (slope[0] > 0).astype(int) - (slope[1] < 0)
            is_open = (direction == 0) & ~((value[0] > highest[equation]) | (value[1] < lowest[equation]))
            cut = _cut(low, high)
            is_stuck = is_open & ~((low < cut) & (cut < high) & (left > 0))
            is_settled[equation[is_stuck]] = False
            spent += 2 * np.bincount(equation[is_open], minlength=size)
            is_settled &= spent <= self._budget
            split = is_open & is_settled[equation]
            done.append([own[~split] for own in (equation, low, high, direction, *value, *centre)])
            if not split.any():
                break
            equation = np.tile(equation[split], 2)
            low, high = np.r_[low[split], cut[split]], np.r_[cut[split], high[split]]
        columns = [np.concatenate(column) for column in zip(*done, strict=True)]
        order = np.lexsort((columns[1], columns[0]))
        return _Cells(*(column[order] for column in columns)), is_settled

    def _runs(self, cells: _Cells, others: Boxes) -> tuple[Integers, Floats, Floats]:
        """Each stretch of cells with one direction: its equation, and bounds on the values that it takes."""
        changes = (np.diff(cells.equation) != 0) | (np.diff(cells.direction) != 0)
        first, last = (
            np.flatnonzero(own & (cells.direction != 0))
            for own in (np.r_[True, changes], np.r_[changes, True])
        )
        if not len(first):
            return first, np.empty(0), np.empty(0)

        def at(cell: Integers, places: Floats) -> Bounds:
            low, high = self._side.at(places[cell], take(others, cells.equation[cell]))
            is_known = np.isfinite(places[cell]) & np.isfinite(low) & np.isfinite(high)
            return np.where(is_known, low, cells.least[cell]), np.where(is_known, high, cells.most[cell])

        start, end, rises = at(first, cells.low), at(last, cells.high), cells.direction[first] > 0
        return cells.equation[first], np.where(rises, start[0], end[0]), np.where(rises, end[1], start[1])


def _first_cells(low: Floats, high: Floats) -> tuple[Integers, Floats, Floats]:
    """Equal cells over the range, or over a stretch of it where it has no end."""
    start = np.where(np.isinf(low), np.minimum(high, 8) - 16, low)
    stop = np.where(np.isinf(high), np.maximum(start, -8) + 16, high)
    cuts = np.linspace(start, stop, _FIRST_CELLS + 1, axis=1)
    cuts[:, 0], cuts[:, -1] = low, high
    return np.repeat(np.arange(len(low)), _FIRST_CELLS), cuts[:, :-1].ravel(), cuts[:, 1:].ravel()


def _cut(low: Floats, high: Floats) -> Floats:
    """The middle, or a place far out in a tail. NaN where a tail is too far out to follow."""
    tail = np.where(np.isinf(low), high - 7 * np.fmax(abs(high), 1), low + 7 * np.fmax(abs(low), 1))
    return np.where(np.isinf(high - low), np.where(abs(tail) < _FAR, tail, np.nan), low / 2 + high / 2)


def _crossings(cells: _Cells, low: Floats, high: Floats) -> int:
    """The changes of sign from cell to cell, with no cell between that may hold a pole."""
    sign = (cells.below > high).astype(int) - (cells.above < low)
    stretch = np.cumsum(~np.isfinite(cells.least + cells.most))
    kept = (sign != 0) & np.isfinite(cells.least + cells.most)
    return int(np.sum((np.diff(sign[kept]) != 0) & (np.diff(stretch[kept]) == 0)))


@lru_cache(maxsize=16)
@locked
def counter(root: Root) -> Counter:
    return Counter(root)


def doubtful(
    conditions: Iterable[Condition], arrays: Mapping[str, Floats], inexact: Collection[str]
) -> Integers:
    """The flat indices of the points at which a root is not shown to be the only one. NaN gives none."""
    is_given = np.ravel(sum(map(np.isnan, arrays.values())) == 0)
    is_shown = np.ones(len(is_given), bool)
    for statement in (own.holds for own in conditions if own.holds.has(OnlyRoot)):
        is_plain = isinstance(statement, OnlyRoot)  # one about every row is left to `reference`
        is_shown &= is_plain and counter(statement.root)(arrays, inexact) == Count.AT_MOST_ONE
    return np.flatnonzero(is_given & ~is_shown)
