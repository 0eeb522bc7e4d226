"""A derivation's steps as chains of equalities.

Each step says that `before` equals `after`, so the steps can be replayed on any part of the problem and in
any order. Here every expectation of the problem gets its own chain, and one line applies a rule everywhere.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sympy import Basic, Derivative, Expr

from marginalize.render.arranging import Style, in_order, size, terms
from marginalize.render.laws import is_stated
from marginalize.symbolic.expectation import Expectation
from marginalize.symbolic.laws import Law
from marginalize.symbolic.record import Definition, Step


@dataclass(frozen=True)
class Line:
    value: Expr
    reasons: tuple[str, ...] = ()
    variables: tuple[Definition, ...] = ()  # the new effects, in terms of the old ones
    is_verdict: bool = False  # it changes nothing, and says why an integral is left


@dataclass(frozen=True)
class Stage:
    """The way from `start` to its value: first for each of the `parts`, if any, and then for the whole."""

    start: Expr
    parts: tuple[tuple[Line, ...], ...]
    lines: tuple[Line, ...]
    by: Expr | None = None  # where this is a derivative of the previous stage, its variable


def outermost(node: Basic, style: Style) -> list[Expectation]:
    """The expectations that lie in no other one, each once, in about the order in which they are printed."""

    def walk(node: Basic) -> Iterator[Expectation]:
        if isinstance(node, Expectation):
            yield node
        elif node.has(Expectation):
            for arg in terms(node, style) if node.is_Add else in_order(node.args):
                yield from walk(arg)

    return list(dict.fromkeys(walk(node)))


def is_variable(definition: Definition, step: Step) -> bool:
    """Whether the step defines a new effect, which is no name for a part of a formula."""
    return any(
        effect.name == definition.name for node in step.after.atoms(Expectation) for effect in node.effects
    )


def stages(problem: Expr, steps: Sequence[Step], result: Expr, style: Style) -> list[Stage]:
    """One stage for the quantity, and one more for each time that it was differentiated."""
    cuts = [i for i, step in enumerate(steps) if isinstance(step.before, Derivative)]
    ends = [*(steps[i].before.expr for i in cuts), result]
    if cuts:
        # The record's problem is the derivative by now, so the first step has to tell where it all began.
        first = steps[0]
        problem = ends[0] if cuts[0] == 0 else first.before if first.after == first.result else first.result
    found = [_stage(problem, steps[: cuts[0]] if cuts else steps, ends[0], style)]
    for cut, stop, end in zip(cuts, [*cuts[1:], len(steps)], ends[1:], strict=False):
        step = steps[cut]
        lines, unused = _replay(Line(step.after, (step.reason,)), steps[cut + 1 : stop])
        found.append(Stage(step.before, (), _ending(lines, end, unused), step.before.variables[0]))
    return found


def _stage(start: Expr, steps: Sequence[Step], end: Expr, style: Style) -> Stage:
    expectations = sorted(outermost(start, style), key=size)
    if len(expectations) < 2:
        lines, unused = _replay(Line(start), steps)
        return Stage(start, (), _ending(lines, end, unused))
    replayed = [_replay(Line(node), steps) for node in expectations]
    done = {step.before for step in steps if any(step not in left for _, left in replayed)}
    unused = [step for step in steps if step.before not in done]
    return Stage(start, tuple(tuple(lines) for lines, _ in replayed), _ending([Line(start)], end, unused))


def _replay(first: Line, steps: Sequence[Step]) -> tuple[list[Line], list[Step]]:
    """The lines from `first` on, and the steps that found nothing to act on.

    Bookkeeping gets no line. Its effect shows in the next one, which gives its reason only if a law has changed.
    """
    lines, value, waiting = [first], first.value, list(steps)
    relabelled: dict[Law, str] = {}
    while ready := _ready(value, waiting):
        quiet = [step for step in ready if step.bookkeeping]
        active = [step for step in ready if step.before != step.after]
        taken = quiet or [step for step in active if step.rule == active[0].rule] or ready
        value = value.xreplace({step.before: step.after for step in taken})
        waiting = [step for step in waiting if step not in taken]
        relabelled |= {law: step.reason for step in quiet for law in _changed_laws(step)}
        if not quiet:
            hidden = [relabelled.pop(law) for law in list(relabelled) if value.has(law)]
            reasons = dict.fromkeys([*hidden, *(step.reason for step in taken)])
            variables = dict.fromkeys(d for step in taken for d in step.definitions if is_variable(d, step))
            lines.append(Line(value, tuple(reasons), tuple(variables), is_verdict=not active))
    return list(_ending(lines, value, ())), waiting


def _changed_laws(step: Step) -> list[Law]:
    old = step.before.atoms(Law)
    return in_order(law for law in step.after.atoms(Law) if not is_stated(law, old))


def _ready(value: Expr, waiting: Sequence[Step]) -> list[Step]:
    """The steps that act on a part of `value`; of several for one part, the first."""
    present, pending = set(), [value]
    while pending:
        present.add(node := pending.pop())
        pending += node.args
    first = {step.before: step for step in reversed(waiting)}
    return [step for step in waiting if step.before in present and first[step.before] is step]


def _ending(lines: list[Line], end: Expr, unused: Sequence[Step]) -> tuple[Line, ...]:
    """The lines with `end` as the last, which takes over the reasons of the steps that were not replayed."""
    told = [step for step in unused if not step.bookkeeping]
    if told:
        reasons = tuple(dict.fromkeys(step.reason for step in told))
        return (*lines, Line(end, reasons, is_verdict=all(step.before == step.after for step in told)))
    if len(lines) == 1 and lines[0].value != end:
        return lines[0], Line(end)
    return (*lines[:-1], replace(lines[-1], value=end))
