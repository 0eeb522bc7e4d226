"""Bounds on one side of an equation, and on its slope, over intervals of the unknown."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import DiracDelta, Expr

from marginalize import rules as engine
from marginalize.fast import Evaluator, enclose
from marginalize.symbolic.building import names_in, symbol
from marginalize.symbolic.kinks import differentiate
from marginalize.symbolic.nodes.binding import Node, outermost
from marginalize.symbolic.numbers import Floats

Bounds = tuple[Floats, Floats]  # NaN where nothing is known
Boxes = Mapping[str, Bounds]
_RTOL = 1e-9


def widened(low: Floats, high: Floats) -> Bounds:
    """By more than the rounding of the few operations that gave the ends."""
    slack = 2.0**-50 * np.fmax(*(np.where(np.isinf(end), 0, abs(end)) for end in (low, high)))
    return low - slack, high + slack


def take(boxes: Boxes, index: NDArray[Any]) -> Boxes:
    return {name: (low[index], high[index]) for name, (low, high) in boxes.items()}


def _meet(first: Bounds, second: Bounds) -> Bounds:
    return np.fmax(first[0], second[0]), np.fmin(first[1], second[1])


def _spread(centre: Bounds, slope: Bounds, radius: Floats) -> Bounds:
    """The mean value theorem."""
    reach = radius * np.maximum(abs(slope[0]), abs(slope[1]))
    return widened(centre[0] - reach, centre[1] + reach)


class Value:
    """An expression at points, each given as a box that is no wider than its rounding."""

    def __init__(self, expr: Expr) -> None:
        self._expr = expr
        self._evaluator = Evaluator(expr, rtol=_RTOL) if expr.has(Node) else None

    def __call__(self, point: Boxes) -> Bounds:
        if self._evaluator is None:
            return enclose(self._expr, point)
        arrays = {name: low / 2 + high / 2 for name, (low, high) in point.items()}
        inexact = [name for name, (low, high) in point.items() if np.any(low != high)]
        value, error = self._evaluator.bounded(arrays, inexact)
        return widened(value - error, value + error)


class _Integral:
    """Its value and slope at a cell's middle are accurate, so a crude bound on its curvature is enough."""

    def __init__(self, node: Expr, unknown: sympy.Symbol) -> None:
        self._name, self._forms = unknown.name, [node]
        for _ in range(2):
            self._forms.append(_without_deltas(differentiate(self._forms[-1], unknown)))
        self.value, self._slope = map(Value, self._forms[:2])

    def over(self, cell: Boxes, middle: Boxes, centre: Bounds, radius: Floats) -> tuple[Bounds, Bounds]:
        def bounded(form: Expr, found: Bounds) -> Bounds:
            """Direct bounds are slow, and better only over a wide cell."""
            if len(wide := np.flatnonzero(~(np.isfinite(found[0] + found[1]) & (radius < 1)))):
                found[0][wide], found[1][wide] = _meet(
                    (found[0][wide], found[1][wide]), enclose(form, take(cell, wide))
                )
            return found

        node, first, second = self._forms
        slope = bounded(first, _spread(self._slope(middle), _shared_bounds(second, cell, self._name), radius))
        return bounded(node, _spread(centre, slope, radius)), slope


def _shared_bounds(expr: Expr, cell: Boxes, unknown: str) -> Bounds:
    """Bounds over cells of many equations. They are crude anyway, so near neighbours share one larger box."""
    if all(np.ptp(low) == 0 for name, (low, _) in cell.items() if name != unknown):
        return enclose(expr, cell)
    ends = np.column_stack(
        [
            side * _rounded_up(side * end)
            for box in cell.values()
            for side, end in zip((-1, 1), box, strict=True)
        ]
    )
    boxes, which = np.unique(ends, axis=0, return_inverse=True)
    found = enclose(expr, {name: (boxes[:, 2 * i], boxes[:, 2 * i + 1]) for i, name in enumerate(cell)})
    return found[0][which.ravel()], found[1][which.ravel()]


def _rounded_up(x: Floats) -> Floats:
    """To a multiple of 1/4, or near zero to two bits, which keeps its sign."""
    step = np.ldexp(1.0, np.clip(np.frexp(x)[1] - 2, -1000, -2))
    return np.ceil(x / step) * step


def _without_deltas(slope: Expr) -> Expr:
    """The rules turn the slope of a step under an expectation into a density."""
    found = engine.solve(slope, ()) if slope.has(DiracDelta) else None
    is_plain = found is not None and all(isinstance(own.holds, sympy.Ne) for own in found.conditions)
    return found.result if found and is_plain and not any(s.rule == "jump" for s in found.steps) else slope


class Side:
    """A function of the unknown, as a formula in it and in its integrals."""

    def __init__(self, expr: Expr, name: str) -> None:
        self._name, unknown = name, symbol(name)
        nodes = {node: symbol(f"`integral {i}") for i, node in enumerate(outermost(expr, Node))}
        self._formula = expr.xreplace(nodes)
        self._fixed = {own.name: Value(node) for node, own in nodes.items() if name not in names_in(node)}
        moving = {own: node for node, own in nodes.items() if own.name not in self._fixed}
        self._integrals = {own.name: _Integral(node, unknown) for own, node in moving.items()}
        slope = differentiate(self._formula, unknown)
        slope += sympy.Add(*(differentiate(self._formula, own) * symbol(f"{own.name}'") for own in moving))
        deltas = slope.atoms(DiracDelta)
        self._jumps = [delta.args[0] for delta in deltas]
        self._slope = slope.xreplace(dict.fromkeys(deltas, sympy.S.Zero))

    def at(self, x: Floats, others: Boxes) -> Bounds:
        point = {**others, self._name: (x, x)}
        return enclose(self._formula, {**point, **self._values(point)})

    def _values(self, point: Boxes) -> dict[str, Bounds]:
        values = {**self._fixed, **{name: integral.value for name, integral in self._integrals.items()}}
        return {name: value(point) for name, value in values.items()}

    def over(self, low: Floats, high: Floats, others: Boxes) -> tuple[Bounds, Bounds, Bounds]:
        """Bounds on the values over each cell, on the slopes there, and on the value at one place in it."""
        x = np.where(np.isinf(low), high, np.where(np.isinf(high), low, low / 2 + high / 2))
        radius = np.maximum(x - low, high - x) * (1 + 2.0**-50)
        middle, cell = ({**others, self._name: ends} for ends in ((x, x), (low, high)))
        values = self._values(middle)
        centre, whole = enclose(self._formula, {**middle, **values}), {**cell, **values}
        for name, integral in self._integrals.items():
            whole[name], whole[f"{name}'"] = integral.over(cell, middle, values[name], radius)
        value, slope = enclose(self._formula, whole), enclose(self._slope, whole)
        is_smooth = ~np.isnan(value[0] + 0 * np.sign(value[1]))
        for below, above in (enclose(jump, whole) for jump in self._jumps):
            is_smooth &= (below > 0) | (above < 0)
        slope = np.where(is_smooth, slope[0], np.nan), np.where(is_smooth, slope[1], np.nan)
        return _meet(value, _spread(centre, slope, radius)), slope, centre
