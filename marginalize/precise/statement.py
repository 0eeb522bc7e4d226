"""Deciding a statement about parameters at a point."""

from collections.abc import Callable, Mapping
from fractions import Fraction

import sympy
from sympy import S
from sympy.logic.boolalg import Boolean

from marginalize.errors import AccuracyError, ModelError
from marginalize.precise import symmetry
from marginalize.precise.balls import Imprecise
from marginalize.precise.constants import ONE, ZERO
from marginalize.precise.expectations import factorise, number_from
from marginalize.precise.formula import Attempts, most_lost
from marginalize.precise.nodes import compile_node
from marginalize.precise.program import Compiler, Scope
from marginalize.symbolic.building import SYMPY_LOCK
from marginalize.symbolic.conditions import PositiveSemidefinite
from marginalize.symbolic.nodes.expectation import Expectation

Test = Callable[[Scope], bool]


class Statement:
    """Comparisons, And, Or, Not and `PositiveSemidefinite`: exact where rational, else by a sign."""

    def __init__(self, holds: Boolean) -> None:
        with SYMPY_LOCK:
            self._statement, self._test = holds, _test(holds, Compiler(compile_node))
            self._most_lost = most_lost(holds)
            # The one statement about an integral, that a density has mass 1, needs 30 digits.
            self._bits = 120 if holds.has(Expectation) else 64

    def holds(self, point: Mapping[str, Fraction]) -> bool:
        attempts = Attempts(point, self._bits, self._most_lost)
        for scope in attempts:
            try:
                return self._test(scope)
            except Imprecise:
                if not attempts.lost and (verdict := _by_symbols(self._statement, point)) in (
                    S.true,
                    S.false,
                ):
                    return bool(verdict)
        raise AccuracyError(f"cannot decide whether {self._statement}: the sides agree; {attempts.tried()}")


def _test(statement: Boolean, compiler: Compiler) -> Test:
    if isinstance(statement, sympy.And | sympy.Or):
        parts = [_test(part, compiler) for part in statement.args]
        combine = all if isinstance(statement, sympy.And) else any
        return lambda scope: combine(part(scope) for part in parts)
    if isinstance(statement, sympy.Not):
        opposite = _test(statement.args[0], compiler)
        return lambda scope: not opposite(scope)
    if not isinstance(statement, PositiveSemidefinite):
        choice = compiler.choice(statement)
        return lambda scope: choice(scope, lambda _: ONE, lambda _: ZERO) is ONE
    rows = [[compiler.code(entry) for entry in row] for row in statement.args[0]]
    return lambda scope: (
        factorise([[number_from(entry, scope) for entry in row] for row in rows], scope) is not None
    )


def _by_symbols(statement: Boolean, point: Mapping[str, Fraction]) -> Boolean:
    """The statement with the comparisons decided whose sides are exactly equal."""

    def decided(comparison: Boolean) -> Boolean:
        return (
            comparison.func(0, 0) if symmetry.vanishes(comparison.lhs - comparison.rhs, point) else comparison
        )

    with SYMPY_LOCK:
        try:
            return symmetry.at_point(statement.replace(lambda part: part.is_Relational, decided), point)
        except ModelError:  # the constants are too large for SymPy
            return statement
