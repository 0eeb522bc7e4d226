"""Values on arrays of doubles, each with grounds for 13 digits, and the list of points that have none."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sympy import Expr
from sympy.logic.boolalg import Boolean

from marginalize.errors import AccuracyError
from marginalize.fast.arithmetic.balls import DOUBLE, TABULATED, WIDE, Ball, converted, flattened, take
from marginalize.fast.arithmetic.special import Array
from marginalize.fast.arithmetic.transcendental import careful, quick
from marginalize.fast.expressions.functions import Unsupported
from marginalize.fast.expressions.lowering import lower
from marginalize.fast.expressions.rewriting import stable
from marginalize.fast.expressions.statements import Exact, Statements, nonnegative_names
from marginalize.fast.expressions.tape import Tape
from marginalize.fast.formula import SMALLEST, Formula, judge, renamed
from marginalize.fast.nodes.lifting import lift
from marginalize.symbolic.building import locked, names_in, symbol
from marginalize.symbolic.functions import Phi2
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.numbers import RTOL, Floats

Indices = NDArray[np.intp]

_HEADROOM = 100  # between a loose tolerance and the error sought of each part, for formulas that cancel
_BLOCK = 16384  # points at a time: the intermediates of a closed form stay in the cache
_TABLE_BLOCK = 49152  # tables sort their points by panel, and want many in each
_BOX_BLOCK = 2**18  # an integral with further parameters is sampled anew for each block
_NONE: Indices = np.empty(0, np.intp)


class Evaluator:
    """`expr`, or its logarithm, compiled for the points at which all the `statements` hold. Thread-safe.

    Every point is tried in float64. Those whose error bound is too large are tried in more careful forms and
    in long double, and what is still in doubt is declined.
    """

    @locked
    def __init__(
        self, expr: Expr, statements: Iterable[Boolean] = (), log: bool = False, rtol: float = RTOL
    ) -> None:
        statements = list(statements)
        self._rtol = 0.99 * rtol  # leaves room for the last rounding to a double
        self._tabulated = replace(TABULATED, aim=max(TABULATED.aim, rtol / DOUBLE.unit / _HEADROOM))
        self._names = sorted(names_in(expr, *statements))
        self._statements = Statements(list(map(symbol, self._names)), [renamed(lift(s)) for s in statements])
        # What the statements say of signs may be used: other points are declined anyway.
        signed = nonnegative_names(statements)
        self._formula = Formula(lift(expr, signed), self._names, signed, log)
        first, self._block = (
            self._formula.attempts([(np.float64(1), None)] * len(self._names))[0][1](),
            _BLOCK,
        )
        if expr.has(Expectation):
            self._block = _BOX_BLOCK if first and first.arity > 2 else _TABLE_BLOCK

    def __call__(self, arrays: Mapping[str, Floats], inexact: Collection[str] = ()) -> tuple[Floats, Indices]:
        """The values, in the broadcast shape of all the arrays, and the flat indices of declined points.

        The arrays named in `inexact` hold only the nearest doubles of the numbers that are meant.
        """
        values = _empty_like(arrays)
        return values, self._run(arrays, inexact, values, None)

    def bounded(self, arrays: Mapping[str, Floats], inexact: Collection[str] = ()) -> tuple[Floats, Floats]:
        """The values, and bounds on their absolute errors, which are infinite at the declined points."""
        values, errors = _empty_like(arrays), _empty_like(arrays)
        errors.flat[self._run(arrays, inexact, values, errors)] = np.inf
        return values, errors

    @np.errstate(all="ignore")
    def _run(
        self, arrays: Mapping[str, Floats], inexact: Collection[str], values: Floats, errors: Floats | None
    ) -> Indices:
        if not values.ndim:
            return self._fill({name: array[()] for name, array in arrays.items()}, inexact, values, errors)
        pending, start = [_NONE], 0
        for index in _blocks(values.shape, self._block) if values.size else ():
            block = {name: _part(array, index, values.ndim) for name, array in arrays.items()}
            declined = self._fill(block, inexact, values[index], None if errors is None else errors[index])
            pending.append(start + declined)
            start += values[index].size
        return np.concatenate(pending)

    def _fill(
        self, block: Mapping[str, Array], inexact: Collection[str], out: Floats, errors: Floats | None
    ) -> Indices:
        inputs: list[Ball] = [
            (block[name], abs(block[name]) + DOUBLE.tiny if name in inexact else None) for name in self._names
        ]
        (_, first), *later = self._formula.attempts(inputs)
        out[...], error, accurate = judge(self._tabulated, first(), inputs, self._rtol)
        if errors is not None:
            errors[...] = error * DOUBLE.unit
        valid = self._statements.clearly_hold(DOUBLE, inputs)
        if _all(accurate) and _all(valid) and all(map(_is_finite, block.values())):
            return _NONE
        missing, infinite = np.zeros((2, *out.shape), bool)
        for array in block.values():
            missing, infinite = missing | np.isnan(array), infinite | np.isinf(array)
        out[missing] = np.nan
        points = np.flatnonzero(~(accurate & valid | missing | infinite))
        inputs = take([flattened(ball, out.shape) for ball in inputs], points)
        valid, accurate = (np.broadcast_to(flags, out.shape).flat[points] for flags in (valid, accurate))
        if len(rest := np.flatnonzero(~valid)):
            some = [converted(ball, DOUBLE, WIDE) for ball in take(inputs, rest)]
            valid[rest] = self._statements.hold(some, list(map(Exact.of, some)), len(rest))
        for at, tape in later:
            if not len(rest := np.flatnonzero(valid & ~accurate)):
                break
            some = [converted(ball, DOUBLE, at) for ball in take(inputs, rest)]
            value, error, accurate[rest] = judge(at, tape(), some, self._rtol)
            out.flat[points[rest]] = value
            if errors is not None:
                errors.flat[points[rest]] = error * at.unit + abs(value) * DOUBLE.unit + SMALLEST
        declined = np.union1d(points[~(valid & accurate)], np.flatnonzero(infinite & ~missing))
        out.flat[declined] = np.nan
        return declined


def _empty_like(arrays: Mapping[str, Floats]) -> Floats:
    shapes = {array.shape for array in arrays.values()}
    return np.empty(shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes))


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


@locked
def to_numpy(expr: Expr) -> Callable[[Mapping[str, Array]], Floats]:
    """The expression in stable form as a function of arrays by name, with no check of its accuracy.

    It is NaN or infinite where the expression is undefined. Raises `AccuracyError` for an unknown function.
    """
    names = sorted(names_in(expr))
    try:
        form = stable(renamed(lift(expr)))
        tape = Tape(list(map(symbol, names)), [lower(careful(form) if form.has(Phi2) else quick(form))])
    except Unsupported as error:
        raise AccuracyError(f"cannot evaluate {error} in floating point") from None

    def function(arrays: Mapping[str, Array]) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(tape.values([np.asarray(arrays[name], float)[()] for name in names])[0], float)

    return function
