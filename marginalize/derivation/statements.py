"""Deciding a quantity's requirements and conditions at an exact point."""

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction

from sympy.logic.boolalg import Boolean

from marginalize.derivation.solved import Solved
from marginalize.errors import DivergentError, ModelError, UndefinedError
from marginalize.precise import Statement
from marginalize.symbolic.building import names_in
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.nodes.row_average import EveryRow
from marginalize.symbolic.points import describe

Exact = Mapping[str, Fraction]


class Test:
    """A condition, compiled once. One about every row is decided row by row, so that it can name the row."""

    def __init__(self, condition: Condition, certify: bool = False) -> None:
        self.condition, self.names = condition, names_in(condition.holds)
        self._scopes: list[EveryRow] = []
        statement: Boolean = condition.holds
        while isinstance(statement, EveryRow):
            self._scopes.append(statement)
            statement = statement.body
        self._statement, self._used = Statement(statement, certify), names_in(statement)
        self.is_rational = self._statement.is_rational

    def failure(self, point: Exact) -> str | None:
        """None where it holds, and else the values at which it fails, to end a message with."""
        for case in self._cases(point, self._scopes):
            try:
                holds = self._statement.holds(case)
            except UndefinedError:
                holds = False
            except DivergentError:
                # A range that the quantity must keep says nothing where the quantity itself diverges.
                holds = not self.condition.existence
            if not holds:
                return describe(case, self._used)
        return None

    def _cases(self, point: Exact, scopes: list[EveryRow]) -> Iterator[Exact]:
        if not scopes:
            yield point
            return
        rows = (tuple(item for item in row.items() if item[0] in self._used) for row in scopes[0].points())
        for row in dict.fromkeys(rows):
            yield from self._cases({**point, **dict(row)}, scopes[1:])


def _first_failure(tests: Iterable[Test], point: Exact) -> tuple[Condition, str] | None:
    """Among those whose names the point gives."""
    for test in tests:
        if point.keys() >= test.names and (where := test.failure(point)) is not None:
            return test.condition, where
    return None


def check_requirements(solved: Solved, point: Exact, certify: bool = False) -> None:
    """With `certify`, only those that fractions alone have not decided already."""

    def tests() -> list[Test]:
        found = (Test(own, certify) for own in solved.requirements)
        return [test for test in found if not (certify and test.is_rational)]

    if failure := _first_failure(solved.memo(("requirements", certify), tests), point):
        raise ModelError(failure[0].reason + failure[1])


def failed_condition(solved: Solved, point: Exact, certify: bool = False) -> Condition | None:
    tests = solved.memo(("conditions", certify), lambda: [Test(own, certify) for own in solved.conditions])
    failure = _first_failure(tests, point)
    return failure[0] if failure else None


def check_conditions(solved: Solved, point: Exact, certify: bool = False) -> None:
    if failed := failed_condition(solved, point, certify):
        if failed.existence:
            raise DivergentError(f"the {solved.subject.quantity} does not exist: {failed.reason}")
        raise UndefinedError(failed.reason)
