"""Sizing a quadrature rule for a domain."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sympy import Rational, S, Symbol

from marginalize.codegen.normal_integrals import Integral, Rule
from marginalize.codegen.planning import Plan, cancels
from marginalize.codegen.routine import Definitions, call
from marginalize.codegen.slopes import UNIT
from marginalize.errors import AccuracyError
from marginalize.symbolic.building import symbol
from marginalize.symbolic.nodes.binding import fresh_name
from marginalize.symbolic.numbers import Floats

MAX_NODES = 4096
ADVICE = "narrow the ranges, or allow a larger rtol or, if the value comes near zero, an atol"
PILOT = Rule(S(-12), S(12), 96)  # a rough rule, for what the sizing itself must compute
_COUNTS = [round(16 * 2 ** (i / 3)) for i in range(3 * int(math.log2(MAX_NODES / 16)) + 1)]
_MARGIN = 8  # between the error seen at the sampled points and the tolerance, for the points between them
_SPARE = 0.1  # of the tolerance: where rounding takes more, no finer rule would help
_NEGLIGIBLE = 1e-18
_LEAST_TERM = -745.0  # the logarithm of the least double
_CELLS = 308  # of the grid on which terms are inspected
_HARDEST = 32


def size(plan: Plan, points: Floats) -> Rule:
    """The rule with the fewest nodes whose own error estimate passes, and that a finer one agrees with."""
    known: dict[Symbol, Any] = {}
    samples = [_Sample(plan, integral, points, known) for integral in plan.translator.integrals]
    is_plain = not (plan.request.log or cancels(plan.quantity.result))
    level = plan.request.rtol / 1000 if is_plain else _NEGLIGIBLE
    lows, highs = zip(*(sample.window(level) for sample in samples), strict=True)
    hard, doubt = None, np.zeros(points.shape[1])
    for rule in _candidates(plan, Rule(min(lows), max(highs), 0)):
        # Inside other loops a whole run is slow, so each integral is first tried by itself.
        if plan.translator.passes > 1 and not all(sample.converges(rule) for sample in samples):
            continue
        # The points that failed the last rule dismiss most of the next ones at little cost.
        if hard is not None and _estimate(plan, rule, points[:, hard]).max() > 1:
            continue
        if (doubt := _estimate(plan, rule, points)).max() <= 1:
            doubt = _disagreement(plan, rule, points)
        if doubt.max() <= 1:
            return rule
        hard = np.argsort(doubt)[-_HARDEST:]
    where = "" if hard is None else plan.describe(points[:, doubt.argmax()])
    raise AccuracyError(f"no rule of up to {MAX_NODES:,} nodes reaches the tolerance{where}: {ADVICE}")


def _candidates(plan: Plan, base: Rule) -> Iterator[Rule]:
    for count in _COUNTS:
        yield replace(base, count=count)
        if any(integral.turns for integral in plan.translator.integrals):
            yield replace(base, count=count, split=True)


def _share(plan: Plan, rule: Rule, points: Floats, *cautions: float) -> Floats:
    """The error bound over what is allowed, with the rule's own error counted so many times: a row each."""
    name = fresh_name("caution", plan.inputs)
    allowed = plan.allowed if plan.request.log else call("Max", plan.allowed, Rational(1, 10**307))
    definitions = plan.definitions(rule, symbol(name))
    shares = plan.run(plan.error / allowed, definitions, points, **{name: np.array(cautions)[:, None]})
    return np.nan_to_num(shares, nan=np.inf, posinf=np.inf)


def _estimate(plan: Plan, rule: Rule, points: Floats) -> Floats:
    """The rule's estimate of its error, as a share of what is allowed, where rounding leaves it room."""
    rounding, whole = _share(plan, rule, points, 0, _MARGIN)
    with np.errstate(all="ignore"):
        return np.where(rounding <= 1, whole / np.maximum(1, rounding / _SPARE), 0)


def _disagreement(plan: Plan, rule: Rule, points: Floats) -> Floats:
    """The distance to a finer rule's result, which shows a spike that falls between all the nodes."""
    # A ratio that is no simple fraction keeps the two rules from sharing an error.
    finer = replace(rule, count=round(1.3 * rule.count) + 9)
    rough, fine = plan.values(rule, points), plan.run(plan.value, plan.definitions(finer), points)
    with np.errstate(all="ignore"):
        allowed = np.maximum(plan.request.atol + plan.request.rtol * np.abs(fine), 1e-307)
        return np.nan_to_num(np.abs(rough - fine) / (2 * allowed))


class _Sample:
    """One integral at the points, each with one of the rows and the roots that the loops around it set."""

    def __init__(self, plan: Plan, integral: Integral, points: Floats, known: dict[Symbol, Any]) -> None:
        self.plan, self.integral, self.points = plan, integral, points
        self.given: dict[str, Any] = {}
        self.fixed: Definitions = {}
        rng = np.random.default_rng(0)
        for loop in plan.translator.integrals[integral]:
            if (key := loop.root or loop.variable) not in known:
                rows = rng.integers(loop.count, size=points.shape[1])
                known[key] = self._run(key, plan.definitions(PILOT, 0)) if loop.root else rows
            self.given[name := self._new_name()] = known[key]
            self.fixed[loop.variable] = symbol(name)

    def _new_name(self) -> str:
        return fresh_name("given", [*self.plan.inputs, *self.given])

    def _run(self, value: Any, definitions: Definitions, **more: Any) -> Floats:
        return self.plan.run(value, {**definitions, **self.fixed}, self.points, **self.given, **more)

    def window(self, level: float) -> tuple[Rational, Rational]:
        """The range of z in which a term, at any point, is above `level` times the largest."""
        integral, name = self.integral, self._new_name()
        cell = 2 * integral.reach / _CELLS
        grid = (np.arange(_CELLS + 1) - _CELLS // 2) * float(cell)
        definitions = {**self.plan.definitions(PILOT), integral.z: symbol(name)}
        sizes = self._run(integral.log_size, definitions, **{name: grid[:, None]})
        sizes = np.where(np.isfinite(sizes), sizes, -np.inf)
        floor = np.maximum(sizes.max(axis=0) + math.log(level), -np.inf if integral.peak else _LEAST_TERM)
        matters = np.flatnonzero((sizes > floor).any(axis=1)) - _CELLS // 2
        first, last = matters[[0, -1]] if len(matters) else (0, 0)
        return (int(first) - 1) * cell, (int(last) + 1) * cell

    def converges(self, rule: Rule) -> bool:
        """Whether the rule reaches the tolerance for this integral at nearly all the points."""
        name, request = self._new_name(), self.plan.request
        share = UNIT * self.integral.error / (request.atol + request.rtol * call("Abs", self.integral.value))
        cautions = {name: np.array([[0], [_MARGIN]])}
        rounding, whole = self._run(share, self.plan.definitions(rule, symbol(name)), **cautions)
        return bool(np.mean(whole > np.maximum(1, rounding / _SPARE)) <= 0.02)
