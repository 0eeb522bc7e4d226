"""A function of several quantities, as one quantity that keeps the steps and conditions of each."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any

from sympy import Expr

from marginalize import rules as engine
from marginalize.derivation.solved import Provisos, Solved, partial_operations, posed
from marginalize.errors import ModelError, UndefinedError
from marginalize.symbolic.building import names_in, substitute
from marginalize.symbolic.record import Step, Subject


def combined(formula: Expr, parts: Mapping[str, Solved], subject: Subject | None = None) -> Solved:
    """The formula with quantities in place of some of its names. Each part stays derived as it is."""
    subject, own = subject or _subject(list(parts.values())), list(parts.values())
    problems = {name: part.problem for name, part in parts.items()}
    results = {name: part.result for name, part in parts.items()}
    operations = [op for op in partial_operations(formula) if names_in(op) & parts.keys()]
    try:
        problem = substitute(formula, problems)
        added = Provisos(
            tuple(premise for part in own for premise in part.as_premise),
            tuple(substitute(operation, problems) for operation in operations),
        )
        whole = posed(
            problem,
            subject,
            [requirement for part in own for requirement in part.requirements],
            (names_in(formula) - parts.keys()).union(*(part.names for part in own)),
            {name: declared for part in own for name, declared in part.declared.items()},
            dict.fromkeys(rule for part in own for rule in part.rules),
            reduce(or_, (part.provisos for part in own), added),
        )
        steps = list(_steps(formula, parts))
        found = engine.solve(substitute(formula, results), whole.requirements, whole.rules)
        hidden = [substitute(operation, results) for operation in operations]
    except UndefinedError as error:
        raise ModelError(f"the {subject.quantity} is undefined: {error}") from None
    if whole.provisos.is_derivative:
        found = engine.as_derivative(found)
    found = replace(found, steps=(*steps, *_new(found.steps, steps)))
    for part in reversed(own):
        found = engine.resting_on(found, part.solution)
    return whole.with_solution(whole.needing(found, hidden))


def _steps(formula: Expr, parts: Mapping[str, Solved]) -> Iterator[Step]:
    """Each part's steps in turn, each with the whole quantity as it stands after it."""
    state, seen = {name: part.problem for name, part in parts.items()}, set()
    for name, part in parts.items():
        for step in part.steps:
            state[name] = step.result
            if step.rule != "open" and (step.before, step.after) not in seen:
                seen.add((step.before, step.after))
                yield replace(step, result=substitute(formula, state))
        state[name] = part.result


def _new(steps: Iterable[Step], earlier: Iterable[Step]) -> list[Step]:
    seen = {(step.rule, step.before) for step in earlier}
    return [step for step in steps if (step.rule, step.before) not in seen]


def _subject(parts: list[Solved]) -> Subject:
    """What the parts agree on. An approximation in any of them makes the whole one."""
    subjects = [part.subject for part in parts]

    def each(field: str) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(item for subject in subjects for item in getattr(subject, field)))

    approximations = dict.fromkeys(s.approximation for s in subjects if s.approximation)
    is_one_model = len({(s.link, s.family, s.predictor) for s in subjects}) == 1
    return replace(
        subjects[0] if is_one_model else Subject(),
        quantity="combined quantity",
        target=None,
        notation=None,
        approximation=" and ".join(approximations) or None,
        laws=each("laws"),
        definitions=each("definitions"),
        notes=each("notes"),
    )
