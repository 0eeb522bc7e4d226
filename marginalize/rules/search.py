"""Chooses a rewrite for each expectation, within a budget."""

import re
from dataclasses import dataclass, replace
from typing import TypeVar

from sympy import Add, Expr, S

from marginalize.errors import ModelError, UndefinedError
from marginalize.rules.growth import unproven
from marginalize.rules.rule import Outcome, Rewrite, Rule, components, dimension, open_nodes, replace_nodes
from marginalize.rules.simplification.algebraic import size
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.laws.parameters import MAX_ENTRIES
from marginalize.symbolic.nodes.expectation import Expectation

T = TypeVar("T")

# For each expectation of a problem. A visit takes a few milliseconds, so the search ends within seconds.
MAX_VISITS = 400
_VISITS_EACH = 8
MAX_DEPTH = 60
MAX_SIZE = 3000  # operations in a formula; a longer one is of no use to a reader


@dataclass(frozen=True)
class Catalogue:
    """Rules, in the order they are tried."""

    always: tuple[Rule, ...]  # the first that applies is taken
    first: tuple[Rule, ...]  # the first that applies is followed, and kept if the dimension falls
    each: tuple[Rule, ...]  # followed in turn until the dimension falls
    last: tuple[Rule, ...]  # the first that applies is taken


class Search:
    """One problem's search. A rule that leads nowhere is dropped, so an open integrand keeps its form."""

    def __init__(self, catalogue: Catalogue, own: tuple[Rule, ...] = ()) -> None:
        self.catalogue, self.own = catalogue, own
        self.plan: dict[Expectation, tuple[str, Rewrite]] = {}
        self.cut_short = False
        self._outcomes: dict[Expectation, Outcome] = {}
        self._path: list[Expectation] = []
        self._visits = 0

    def rank(self, name: str) -> int:
        rules = (*self.own, *self.catalogue.always, *self.catalogue.first, *self.catalogue.each)
        return next((i for i, rule in enumerate(rules) if rule.name == name), len(rules))

    def start(self, node: Expectation) -> Outcome:
        # Each effect, each term and each component of a mixture brings visits of its own.
        parts = min(components(node) * len(Add.make_args(node.integrand)), MAX_ENTRIES)
        self._visits = -_VISITS_EACH * (len(node.effects) + parts)
        return self.outcome(node)

    def outcome(self, node: Expr) -> Outcome:
        if not isinstance(node, Expectation):
            return Outcome(node)
        if node not in self._outcomes:
            self._visits += 1
            self._path.append(node)
            self._outcomes[node] = self._choose(node)
            self._path.pop()
        return self._outcomes[node]

    def reduced(self, node: Expectation) -> Outcome:
        """The outcome under the rules that hold without any condition."""
        return Search(replace(self.catalogue, first=(), each=(), last=())).start(node)

    def _within_budget(self) -> bool:
        spent = self._visits > MAX_VISITS or len(self._path) > MAX_DEPTH
        self.cut_short |= spent
        return not spent

    def _choose(self, node: Expectation) -> Outcome:
        for rule in self.own if self._within_budget() else ():
            if found := self._follow(rule, self._ask(rule, node), node):
                return found
        for rule in self.catalogue.always:
            if found := self._follow(rule, self._ask(rule, node), node):
                return found
        for rule in self.catalogue.first if self._within_budget() else ():
            if rewrite := self._ask(rule, node):
                if found := self._follow(rule, rewrite, node, must_lower=True):
                    return found
                break
        for rules, must_lower in ((self.catalogue.each, True), (self.catalogue.last, False)):
            for rule in rules:
                if self._within_budget() and (
                    found := self._follow(rule, self._ask(rule, node), node, must_lower)
                ):
                    return found
        return Outcome(node)

    def _ask(self, rule: Rule, node: Expectation) -> Rewrite | None:
        try:
            return rule.apply(node, self) if rule.probes else rule.apply(node)
        except UndefinedError:
            # The rule's formula has no value for these numbers, so it does not apply.
            return None
        except ModelError:
            # Nor does one whose constants are too large to write out, where quadrature can do without it.
            if rule in self.own or rule in self.catalogue.always:
                raise
            return None

    def _follow(
        self, rule: Rule, rewrite: Rewrite | None, node: Expectation, must_lower: bool = False
    ) -> Outcome | None:
        """Solve what the rewrite leaves, and record the rewrite if the outcome is sound and good enough."""
        if rewrite is None or (must_lower and rewrite.value == node):
            return None
        rewrite = replace(rewrite, conditions=tuple(c for c in rewrite.conditions if c.holds is not S.true))
        conditions = list(rewrite.conditions)
        parts: dict[Expectation, Outcome] = {}
        if rewrite.value != node and not _fails(conditions):
            for child in dict.fromkeys([*open_nodes(rewrite.value), *rewrite.needs]):
                if child in self._path:
                    return None
                part = parts[child] = self.outcome(child)
                if must_lower and dimension(part.value) >= dimension(node) and not _fails(part.conditions):
                    return None
        doubtful = [p for p in parts.values() if any(c.existence for c in p.conditions) or unproven(p.value)]
        # Two terms that diverge may have a sum that does not, so they cannot show that it diverges.
        demote = rewrite.may_cancel and len(doubtful) > 1
        if demote and any(unproven(part.value) for part in doubtful):
            return None
        for part in parts.values():
            conditions += [replace(c, existence=False) if demote else c for c in part.conditions]
        conditions = [_without_new_effects(own, rewrite) for own in conditions]
        if failed := _fails(conditions):
            if not failed.existence:
                return None
            self.plan[node] = "existence", Rewrite(node, f"it does not exist: {failed.reason}", (failed,))
            return Outcome(node, (failed,))
        value = replace_nodes(rewrite.value, {child: part.value for child, part in parts.items()})
        # An expectation that may not exist must not drop out, as it would when multiplied by zero.
        needs = [n for part in parts.values() for n in part.needs]
        needs += [n for child in rewrite.needs for n in unproven(parts[child].value)]
        if not {n for part in doubtful for n in unproven(part.value)} <= {*open_nodes(value), *needs}:
            return None
        if must_lower and size(value) > MAX_SIZE + 10 * size(node):
            self.cut_short = True
            return None
        if must_lower and value.has(S.NaN, S.ComplexInfinity, S.ImaginaryUnit):
            return None
        self.plan[node] = rule.name, rewrite
        reasons = [] if rewrite.bookkeeping else [rewrite.reason]
        reasons += [reason for part in parts.values() for reason in part.reasons]
        return Outcome(value, _once(conditions), _once(reasons), _once(needs))


def _without_new_effects(condition: Condition, rewrite: Rewrite) -> Condition:
    """A reason is read apart from the steps, where an effect that they brought in means nothing."""
    reason = condition.reason
    for own in rewrite.definitions:
        reason = re.sub(rf"law of {re.escape(own.name)}\b", f"law of {own.meaning} of the effects", reason)
    return condition if reason == condition.reason else replace(condition, reason=reason)


def _once(items: list[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))


def _fails(conditions: list[Condition] | tuple[Condition, ...]) -> Condition | None:
    failed = [condition for condition in conditions if condition.holds is S.false]
    return min(failed, key=lambda condition: condition.existence, default=None)
