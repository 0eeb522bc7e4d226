"""A derivation's values on arrays of doubles."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy
from mpmath.libmp import mpf_log, to_float

from marginalize.derivation.references import check_requirements
from marginalize.errors import MarginalizeError, ModelError
from marginalize.symbolic.building import names_in
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.numbers import RTOL, Floats, point_number
from marginalize.symbolic.points import Point, by_name, require_names

if TYPE_CHECKING:
    from marginalize.derivation.core import Derivation
    from marginalize.fast import Evaluator

_LOOSEST = 1e-3
_DIGITS = 18  # enough to round to a double


def evaluate(
    derivation: Derivation, at: Point | None = None, *, log: bool = False, rtol: float = RTOL
) -> Any:
    """The values as float64, with NumPy broadcasting, right to `rtol` relative.

    NaN in gives NaN out, and overflow gives inf. With `log`, the natural logarithm of the value, which stays
    finite where the value overflows or underflows. A looser `rtol` keeps formulas that cancel vectorised.
    """
    return _evaluate(derivation, read_arrays(derivation, at, rtol), log, rtol)[()]


def read_arrays(derivation: Derivation, at: Point | None, rtol: float) -> dict[str, Floats]:
    """The checked arguments of `evaluate`: arrays of doubles that broadcast together."""
    if rtol != RTOL and not (isinstance(rtol, float) and RTOL < rtol <= _LOOSEST):
        raise ModelError(f"rtol must be from {RTOL} to {_LOOSEST}, not {rtol!r}")
    arrays = {name: doubles(name, value) for name, value in by_name(at, derivation.names).items()}
    require_names(arrays, derivation.inputs)
    try:
        if len(shapes := {array.shape for array in arrays.values()}) > 1:
            np.broadcast_shapes(*shapes)
    except ValueError:
        listed = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ModelError(f"the shapes do not broadcast together: {listed}") from None
    return arrays


def doubles(name: str, value: Any) -> Floats:
    try:
        array = np.asarray(value)
        if array.dtype.kind in "cmM" or value is None:
            raise TypeError
        array = array.astype(np.float64, copy=False)
        return np.where(value.mask, np.nan, array) if isinstance(value, np.ma.MaskedArray) else array
    except (TypeError, ValueError, OverflowError):
        raise ModelError(f"the values of {name} must be real numbers, not {str(value)[:40]!r}") from None


def _evaluate(derivation: Derivation, arrays: Mapping[str, Floats], log: bool, rtol: float) -> Floats:
    given = frozenset(arrays)
    evaluator, exact_only = derivation.memo(
        ("fast", given, log, rtol), lambda: _compile(derivation, given, log, rtol)
    )
    for names in exact_only:
        for row in _distinct_rows([arrays[name] for name in names]):
            if not np.isnan(row).any():
                check_requirements(derivation, dict(zip(names, map(point_number, row), strict=True)))
    values, pending = evaluator(arrays)
    for need in derivation.needs:
        # What the fast path can integrate exists. The other points are left to `reference`.
        pending = np.union1d(pending, derivation.memo(need, partial(_rough, need))(arrays)[1])
    if len(pending):
        columns = {name: np.broadcast_to(array, values.shape).flat[pending] for name, array in arrays.items()}
        values.flat[pending] = _settle(derivation, columns, log, rtol)
    return values


def _distinct_rows(columns: list[Floats]) -> Floats:
    if not columns:
        return np.empty((1, 0))
    return np.unique(np.stack(np.broadcast_arrays(*columns), -1).reshape(-1, len(columns)), axis=0)


def _compile(
    derivation: Derivation, given: frozenset[str], log: bool, rtol: float
) -> tuple[Evaluator, list[list[str]]]:
    """The evaluator, and the names in each requirement that is an integral, which doubles cannot decide."""
    from marginalize.fast import Evaluator

    require_names(given, derivation.inputs)
    statements = [
        c.holds for c in derivation.requirements + derivation.conditions if names_in(c.holds) <= given
    ]
    integrals = [statement for statement in statements if statement.has(Expectation)]
    evaluator = Evaluator(
        derivation.result, [s for s in statements if s not in integrals], log=log, rtol=rtol
    )
    return evaluator, [sorted(names_in(statement)) for statement in integrals]


def _rough(need: Expectation) -> Evaluator:
    from marginalize.fast import Evaluator

    return Evaluator(sympy.pi + need, [], rtol=_LOOSEST)


def _settle(derivation: Derivation, columns: Mapping[str, Floats], log: bool, rtol: float) -> Floats:
    """The points that the fast path declined.

    Most often a zero, such as sd = 0, has made the formula 0/0. Those points get the formula for that case
    and stay vectorised. The rest go one by one to `reference`.
    """
    if not columns:
        return np.array([_precisely(derivation, {}, log)])
    names = list(columns)
    rows, position = np.unique(np.column_stack(list(columns.values())), axis=0, return_inverse=True)
    patterns, group = np.unique(rows == 0, axis=0, return_inverse=True)
    values = np.empty(len(rows))
    for index, pattern in enumerate(patterns):
        members = np.flatnonzero(group.ravel() == index)
        if zeros := frozenset(name for name, zero in zip(names, pattern, strict=True) if zero):
            rest = {name: rows[members, i] for i, name in enumerate(names) if name not in zeros}
            try:
                values[members] = _evaluate(derivation.at_zero(zeros), rest, log, rtol)
            except MarginalizeError as error:
                raise type(error)(f"{error}, where {' = '.join(sorted(zeros))} = 0") from None
        else:
            values[members] = [
                _precisely(derivation, dict(zip(names, rows[m], strict=True)), log) for m in members
            ]
    return values[position.ravel()]


def _precisely(derivation: Derivation, point: Mapping[str, float], log: bool) -> float:
    found = derivation.reference(point, _DIGITS)
    if not log:
        return to_float(found.value._mpf_, rnd="n")
    if found.value < 0:
        raise ModelError(f"the {derivation.subject.quantity} is negative, so it has no logarithm")
    if found.value == 0:
        return -math.inf
    if not 0.5 < found.value < 2:
        return to_float(mpf_log(found.value._mpf_, 64), rnd="n")
    # Near 1 the logarithm is small, and needs more digits of the value than a double has.
    logarithm = derivation.memo(
        "log",
        lambda: replace(
            derivation, problem=sympy.log(derivation.problem), result=sympy.log(derivation.result)
        ),
    )
    return _precisely(logarithm, point, False)
