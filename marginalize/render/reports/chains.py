"""A derivation's steps as chains of equalities.

Each step says that `before` equals `after`, so the steps can be replayed on any part of the problem and in
any order. Here every expectation of the problem gets its own chain, and one line applies a rule everywhere.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sympy import Basic, Derivative, Expr, S, preorder_traversal

from marginalize.render.arranging import Style, in_order, size, terms
from marginalize.render.latex.laws import is_stated
from marginalize.symbolic.laws import Law
from marginalize.symbolic.nodes.binding import Node
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.record import Definition, Step


@dataclass(frozen=True)
class Line:
    value: Expr
    reasons: tuple[str, ...] = ()
    variables: tuple[Definition, ...] = ()  # the new effects, in terms of the old ones
    is_verdict: bool = False  # it changes nothing, and says why an integral is left
    is_argument: bool = False  # it stands between the two sides of a step
    steps: tuple[Step, ...] = ()  # which turn `before` into it
    before: Expr = S.Zero
    skipped: tuple[str, ...] = ()  # the reasons of the bookkeeping that changed a law in `before`
    like: str | None = None  # cites where its rule was argued
    cited: tuple[str, ...] = ()  # the result that it quotes


@dataclass(frozen=True)
class Chain:
    """`left` equals each of the lines. Where `left` is None it is the quantity itself."""

    left: Expr | None
    lines: tuple[Line, ...]
    label: str = ""  # of its last line, if that has a number
    uses: tuple[str, ...] = ()  # cites the earlier results that it rests on


@dataclass(frozen=True)
class Stage:
    """The way from `start` to its value: first for each of the `parts`, if any, and then for the whole."""

    start: Expr
    parts: tuple[tuple[Line, ...], ...]
    lines: tuple[Line, ...]
    by: Expr | None = None  # where this is a derivative of the previous stage, its variable


def outermost(node: Basic, style: Style, kind: type[Node] = Node) -> list[Node]:
    """The expectations and averages that lie in no other, each once, in about the order of printing."""

    def walk(node: Basic) -> Iterator[Node]:
        if isinstance(node, kind):
            yield node
        elif node.has(kind):
            for arg in terms(node, style) if node.is_Add else in_order(node.args):
                yield from walk(arg)

    return list(dict.fromkeys(walk(node)))


def is_variable(definition: Definition, step: Step) -> bool:
    """Whether the step defines a new effect, which is no name for a part of a formula."""
    return any(
        effect.name == definition.name for node in step.after.atoms(Expectation) for effect in node.effects
    )


def is_one_derivative(steps: Sequence[Step]) -> bool:
    """Whether derivatives were taken, and each of the whole quantity. One may also be a part of a ratio."""
    taken = [step for step in steps if isinstance(step.before, Derivative)]
    return bool(taken) and all(step.after == step.result for step in taken)


def stages(problem: Expr, steps: Sequence[Step], result: Expr, style: Style) -> list[Stage]:
    """One stage for the quantity, and one more for each time that it was differentiated."""
    cuts = [i for i, step in enumerate(steps) if isinstance(step.before, Derivative)]
    if cuts and not is_one_derivative(steps):
        return [_with_derivatives(problem, steps, result)]
    ends = [*(steps[i].before.expr for i in cuts), result]
    found = [_stage(problem, steps[: cuts[0]] if cuts else steps, ends[0], style)]
    for cut, stop, end in zip(cuts, [*cuts[1:], len(steps)], ends[1:], strict=False):
        step, replay = steps[cut], Replay(steps[cut + 1 : stop])
        lines = replay.lines(Line(step.after, (step.reason,)))
        found.append(Stage(step.before, (), _ending(lines, end, replay.unused()), step.before.variables[0]))
    return found


def _with_derivatives(problem: Expr, steps: Sequence[Step], result: Expr) -> Stage:
    """A part for each expectation and derivative that the steps start from, and then the whole."""
    replay, parts = Replay(steps), []
    for step in steps:
        if isinstance(step.before, Node | Derivative) and step.before not in replay.met:
            parts.append(replay.lines(Line(step.before)))
    ending = Line(result, ("derivatives pass under the expectation",))
    return Stage(problem, tuple(parts), (Line(problem), ending))


def _stage(start: Expr, steps: Sequence[Step], end: Expr, style: Style) -> Stage:
    expectations, replay = sorted(outermost(start, style), key=size), Replay(steps)
    if len(expectations) < 2:
        return Stage(start, (), _ending(replay.lines(Line(start)), end, replay.unused()))
    parts = tuple(replay.lines(Line(node)) for node in expectations)
    return Stage(start, parts, _ending([Line(start)], end, replay.unused()))


class Replay:
    """The steps, to be applied to any part of the problem."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        self.on: dict[Expr, list[int]] = {}  # the places of the steps that act on each expression
        for place, step in enumerate(steps):
            self.on.setdefault(step.before, []).append(place)
        self.met: set[Expr] = set()

    def unused(self) -> list[Step]:
        return [step for step in self.steps if step.before not in self.met]

    def lines(self, first: Line) -> tuple[Line, ...]:
        """Bookkeeping gets no line. The next one shows its effect, and its reason if a law has changed."""
        lines, value = [first], first.value
        spent: set[int] = set()
        relabelled: dict[Law, str] = {}
        while places := self._next(value, spent):
            spent.update(places)
            taken = [self.steps[place] for place in places]
            self.met.update(step.before for step in taken)
            before, value = value, value.xreplace({step.before: step.after for step in taken})
            if taken[0].bookkeeping:
                relabelled |= {law: step.reason for step in taken for law in _changed_laws(step)}
                continue
            skipped = tuple(dict.fromkeys(why for law, why in relabelled.items() if before.has(law)))
            hidden = [relabelled.pop(law) for law in list(relabelled) if value.has(law)]
            reasons = dict.fromkeys([*hidden, *(step.reason for step in taken)])
            variables = dict.fromkeys(d for step in taken for d in step.definitions if is_variable(d, step))
            is_verdict = taken[0].before == taken[0].after
            line = Line(value, tuple(reasons), tuple(variables), is_verdict)
            lines.append(replace(line, steps=tuple(taken), before=before, skipped=skipped))
        return _ending(lines, value, ())

    def _next(self, value: Expr, spent: set[int]) -> list[int]:
        """The steps of one line: the bookkeeping, else all uses of the earliest rule, else the verdicts."""
        present = self.on.keys() & preorder_traversal(value)
        ready = sorted(
            waiting[0] for node in present if (waiting := [p for p in self.on[node] if p not in spent])
        )
        quiet = [place for place in ready if self.steps[place].bookkeeping]
        active = [place for place in ready if self.steps[place].before != self.steps[place].after]
        return quiet or [p for p in active if self.steps[p].rule == self.steps[active[0]].rule] or ready


def _changed_laws(step: Step) -> list[Law]:
    old = step.before.atoms(Law)
    return in_order(law for law in step.after.atoms(Law) if not is_stated(law, old))


def _ending(lines: Sequence[Line], end: Expr, unused: Sequence[Step]) -> tuple[Line, ...]:
    """The lines with `end` as the last, which takes over the reasons of the steps that were not replayed."""
    told = [step for step in unused if not step.bookkeeping]
    if told:
        reasons = tuple(dict.fromkeys(step.reason for step in told))
        return (*lines, Line(end, reasons, is_verdict=all(step.before == step.after for step in told)))
    if len(lines) == 1 and lines[0].value != end:
        return lines[0], Line(end)
    return (*lines[:-1], replace(lines[-1], value=end))
