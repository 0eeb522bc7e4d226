"""Values on arrays of doubles, each with grounds for 13 digits, and the list of points that have none."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Basic, Expr, Symbol
from sympy.logic.boolalg import Boolean

from marginalize.errors import AccuracyError
from marginalize.fast.balls import DOUBLE, TABULATED, WIDE, Ball, Precision, error_of
from marginalize.fast.functions import Unsupported, log1p
from marginalize.fast.logarithms import logarithm, split
from marginalize.fast.lowering import lower
from marginalize.fast.rewriting import complement, stable
from marginalize.fast.special import Array
from marginalize.fast.statements import Statements, nonnegative_names
from marginalize.fast.tape import Tape
from marginalize.fast.transcendental import careful, quick
from marginalize.symbolic.building import SYMPY_LOCK, names_in, symbol
from marginalize.symbolic.expectation import Expectation
from marginalize.symbolic.functions import OwenT, Phi2

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Attempt = tuple[Precision, Callable[[], Tape | None]]

TOLERANCE = 0.99e-13  # leaves room for the last rounding to a double
_BLOCK = 16384  # points at a time: the intermediates of a closed form stay in the cache
_TABLE_BLOCK = 65536  # tables sort their points by panel, and want many in each
_NONE: Indices = np.empty(0, np.intp)


class Evaluator:
    """`expr`, or its logarithm, compiled for the points at which all the `statements` hold. Thread-safe.

    Every point is tried in float64. Those whose error bound is too large are tried in more careful forms and
    in long double, and what is still in doubt is declined.
    """

    def __init__(self, expr: Expr, statements: Iterable[Boolean] = (), log: bool = False) -> None:
        statements = list(statements)
        with SYMPY_LOCK:
            self._names = sorted(names_in(expr, *statements))
            plain = {name: symbol(name) for name in self._names}
            # What the statements say of signs may be used: other points are declined anyway.
            bound = {effect.name for node in expr.atoms(Expectation) for effect in node.effects}
            signed = {name: Symbol(name, nonnegative=True) for name in nonnegative_names(statements) - bound}
            try:
                self._statements = Statements(list(plain.values()), [_renamed(s, {}) for s in statements])
            except Unsupported:
                self._statements = Statements(list(plain.values()), [sympy.false])
            self._attempts = _attempts(stable(_renamed(expr, signed)), list((plain | signed).values()), log)
            self._first = self._attempts[0][1]()
            self._block = _TABLE_BLOCK if expr.has(Expectation) else _BLOCK

    def __call__(self, arrays: Mapping[str, Floats]) -> tuple[Floats, Indices]:
        """The values, in the broadcast shape of all the arrays, and the flat indices of the declined points."""
        shapes = {array.shape for array in arrays.values()}
        values = np.empty(shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes))
        with np.errstate(all="ignore"):
            if not values.ndim:
                return values, self._fill(values, {name: array[()] for name, array in arrays.items()})
            pending, start = [_NONE], 0
            for index in _blocks(values.shape, self._block) if values.size else ():
                out = values[index]
                block = {name: _part(array, index, values.ndim) for name, array in arrays.items()}
                pending.append(start + self._fill(out, block))
                start += out.size
        return values, np.concatenate(pending)

    def _fill(self, out: Floats, block: Mapping[str, Array]) -> Indices:
        inputs = [(block[name], None) for name in self._names]
        out[...], accurate = _judge(TABULATED, self._first, inputs)
        valid = self._statements.clearly_hold(DOUBLE, inputs)
        if _all(accurate) and _all(valid) and all(map(_is_finite, block.values())):
            return _NONE
        missing, infinite = np.zeros((2, *out.shape), bool)
        for array in block.values():
            missing, infinite = missing | np.isnan(array), infinite | np.isinf(array)
        out[missing] = np.nan
        points = np.flatnonzero(~(accurate & valid | missing | infinite))

        def pick(array: Array) -> Array:
            return np.broadcast_to(array, out.shape).flat[points]

        columns = [pick(block[name]) for name in self._names]
        valid, accurate = pick(valid), pick(accurate)
        if not valid.all():
            valid[~valid] = self._statements.hold([column[~valid] for column in columns])
        for at, tape in self._attempts[1:]:
            if not len(rest := np.flatnonzero(valid & ~accurate)):
                break
            inputs = [(column[rest].astype(at.dtype), None) for column in columns]
            out.flat[points[rest]], accurate[rest] = _judge(at, tape(), inputs)
        declined = np.union1d(points[~(valid & accurate)], np.flatnonzero(infinite & ~missing))
        out.flat[declined] = np.nan
        return declined


def _renamed(part: Basic, signed: Mapping[str, Symbol]) -> Basic:
    """One symbol for each name."""
    return part.xreplace({own: signed.get(own.name) or symbol(own.name) for own in part.atoms(Symbol)})


def _attempts(expr: Expr, inputs: Sequence[Symbol], log: bool) -> list[Attempt]:
    """The forms to try, cheapest first. Each is compiled when a point first needs it."""

    def lazily(outputs: Callable[[], Sequence[Expr]]) -> Callable[[], Tape | None]:
        @cache
        def tape() -> Tape | None:
            with SYMPY_LOCK:
                try:
                    return Tape(inputs, outputs())
                except Unsupported:
                    return None

        return tape

    def near_one() -> list[Expr]:
        other = complement(expr)
        return [log1p(-lower(quick(stable(1 - expr) if other is None else other)))]

    fast, slow = cache(lambda: lower(quick(expr))), cache(lambda: lower(careful(expr)))
    if log:
        direct, scaled = lazily(lambda: [logarithm(fast())]), lazily(lambda: [logarithm(slow(), closed=True)])
        whole, upper = lazily(lambda: [sympy.log(slow(), evaluate=False)]), lazily(near_one)
        return [
            (TABULATED, direct),
            (TABULATED, upper),
            (DOUBLE, scaled),
            (WIDE, scaled),
            (WIDE, upper),
            (WIDE, whole),
        ]
    whole = lazily(lambda: [slow()])
    second = [(DOUBLE, whole)] if expr.has(Expectation, OwenT, Phi2) else []
    return [
        (TABULATED, lazily(lambda: [fast()])),
        *second,
        (WIDE, whole),
        (WIDE, lazily(lambda: split(slow(), closed=True))),
    ]


def _judge(at: Precision, tape: Tape | None, inputs: Sequence[Ball]) -> tuple[Array, Array]:
    """The values of a tape, and where they are accurate. Two outputs mean rest * exp(exponent)."""
    if tape is None:
        return np.nan, np.False_
    found = tape.balls(at, inputs)
    if len(found) == 2:
        return _join(at, *found)
    return found[0][0], _is_accurate(at, found[0][0], error_of(found[0]))


def _is_accurate(at: Precision, value: Array, error: Array) -> Array:
    """Within the tolerance, or within a few of the smallest subnormal doubles. Never where either is not finite."""
    excess = error * (at.unit / TOLERANCE)
    excess -= abs(value)
    return excess <= _SUBNORMAL


_SUBNORMAL = 2e-323 / TOLERANCE


def _join(at: Precision, rest: Ball, exponent: Ball) -> tuple[Array, Array]:
    """rest * exp(exponent), whose size may be beyond any number type: it is then infinite or zero."""
    spread, moved = at.unit * error_of(rest), at.unit * error_of(exponent)
    value = rest[0] * np.exp(exponent[0])
    error = abs(value) * (error_of(rest) / abs(rest[0]) + error_of(exponent) + 4) + at.tiny * (
        1 + abs(rest[0])
    )
    limits = np.finfo(np.float64)
    overflows = np.log(abs(rest[0]) - spread) + exponent[0] - moved > math.log(limits.max) + 1e-9
    underflows = np.log(abs(rest[0]) + spread) + exponent[0] + moved < math.log(limits.smallest_subnormal) - 1
    value = np.where(overflows, rest[0] * np.inf, np.where(underflows, 0, value))
    return value, overflows | underflows | _is_accurate(at, value, error)


def _all(flags: Array) -> bool:
    return bool(flags.all() if flags.ndim else flags)


def _is_finite(array: Array) -> bool:
    return bool(np.isfinite(array).all()) if array.ndim else math.isfinite(array)


def _blocks(shape: tuple[int, ...], limit: int) -> Iterator[tuple[slice, ...]]:
    """Boxes of at most `limit` elements that follow each other in memory."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= limit)
    stride = limit // math.prod(shape[axis + 1 :])
    for leading in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], stride):
            yield *(slice(i, i + 1) for i in leading), slice(start, start + stride)


def _part(array: Array, index: tuple[slice, ...], ndim: int) -> Array:
    """The part of an array under a box of the result, still not broadcast."""
    if array.size == 1:
        return array.flat[0]
    own = zip(index[ndim - array.ndim :], array.shape, strict=False)
    return array[tuple(part if size > 1 else slice(None) for part, size in own)]


def to_numpy(expr: Expr) -> Callable[[Mapping[str, Array]], Floats]:
    """The expression in stable form as a function of arrays by name, with no check of its accuracy.

    It is NaN or infinite where the expression is undefined. Raises `AccuracyError` for an unknown function.
    """
    with SYMPY_LOCK:
        names = sorted(names_in(expr))
        try:
            form = stable(_renamed(expr, {}))
            tape = Tape(
                [symbol(name) for name in names], [lower(careful(form) if form.has(Phi2) else quick(form))]
            )
        except Unsupported as error:
            raise AccuracyError(f"cannot evaluate {error} in floating point") from None

    def function(arrays: Mapping[str, Array]) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(tape.values([np.asarray(arrays[name], float)[()] for name in names])[0], float)

    return function
