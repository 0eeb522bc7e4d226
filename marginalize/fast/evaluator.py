"""Values on arrays of doubles, each with grounds for 13 digits, and the list of points that have none."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Basic, Expr, Symbol
from sympy.logic.boolalg import Boolean

from marginalize.errors import AccuracyError
from marginalize.fast.arithmetic.balls import DOUBLE, NESTED, TABULATED, WIDE, Ball, Precision, error_of
from marginalize.fast.arithmetic.special import Array
from marginalize.fast.arithmetic.transcendental import careful, quick
from marginalize.fast.expressions.functions import Unsupported
from marginalize.fast.expressions.logarithms import logarithm, split
from marginalize.fast.expressions.lowering import lower
from marginalize.fast.expressions.rewriting import bottom_up, centre_joint, complement, stable
from marginalize.fast.expressions.statements import Statements, nonnegative_names
from marginalize.fast.expressions.tape import Tape
from marginalize.symbolic.building import SYMPY_LOCK, names_in, symbol
from marginalize.symbolic.functions import OwenT, Phi2, log1p
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.numbers import RTOL, Floats

Indices = NDArray[np.intp]
Attempt = tuple[Precision, Callable[[], Tape | None]]

_HEADROOM = 100  # between a loose tolerance and the error sought of each part, for formulas that cancel
_BLOCK = 16384  # points at a time: the intermediates of a closed form stay in the cache
_TABLE_BLOCK = 49152  # tables sort their points by panel, and want many in each
_BOX_BLOCK = 2**18  # an integral with further parameters is sampled anew for each block
_SMALLEST = math.ulp(0.0)
_NONE: Indices = np.empty(0, np.intp)


class Evaluator:
    """`expr`, or its logarithm, compiled for the points at which all the `statements` hold. Thread-safe.

    Every point is tried in float64. Those whose error bound is too large are tried in more careful forms and
    in long double, and what is still in doubt is declined.
    """

    def __init__(
        self, expr: Expr, statements: Iterable[Boolean] = (), log: bool = False, rtol: float = RTOL
    ) -> None:
        statements = list(statements)
        self._rtol = 0.99 * rtol  # leaves room for the last rounding to a double
        self._tabulated = replace(TABULATED, aim=max(TABULATED.aim, rtol / DOUBLE.unit / _HEADROOM))
        with SYMPY_LOCK:
            self._names = sorted(names_in(expr, *statements))
            plain = [symbol(name) for name in self._names]
            # What the statements say of signs may be used: other points are declined anyway.
            bound = {effect.name for node in expr.atoms(Expectation) for effect in node.effects}
            signed = nonnegative_names(statements) - bound
            self._hoped = _hoped_positive(expr) - signed - bound
            try:
                self._statements = Statements(plain, [_renamed(s, {}) for s in statements])
            except Unsupported:
                self._statements = Statements(plain, [sympy.false])
            self._attempts = self._if_positive = _attempts(expr, self._names, signed, log)
            if self._hoped:
                self._if_positive = _attempts(expr, self._names, signed | self._hoped, log)
            first, self._block = self._if_positive[0][1](), _BLOCK
            if expr.has(Expectation):
                self._block = _BOX_BLOCK if first and first.arity > 2 else _TABLE_BLOCK

    def __call__(self, arrays: Mapping[str, Floats]) -> tuple[Floats, Indices]:
        """The values, in the broadcast shape of all the arrays, and the flat indices of declined points."""
        values = _empty_like(arrays)
        return values, self._run(arrays, values, None)

    def bounded(self, arrays: Mapping[str, Floats]) -> tuple[Floats, Floats]:
        """The values, and bounds on their absolute errors, which are infinite at the declined points."""
        values, errors = _empty_like(arrays), _empty_like(arrays)
        errors.flat[self._run(arrays, values, errors)] = np.inf
        return values, errors

    @np.errstate(all="ignore")
    def _run(self, arrays: Mapping[str, Floats], values: Floats, errors: Floats | None) -> Indices:
        if not values.ndim:
            return self._fill({name: array[()] for name, array in arrays.items()}, values, errors)
        pending, start = [_NONE], 0
        for index in _blocks(values.shape, self._block) if values.size else ():
            block = {name: _part(array, index, values.ndim) for name, array in arrays.items()}
            pending.append(
                start + self._fill(block, values[index], None if errors is None else errors[index])
            )
            start += values[index].size
        return np.concatenate(pending)

    def _fill(self, block: Mapping[str, Array], out: Floats, errors: Floats | None) -> Indices:
        inputs = [(block[name], None) for name in self._names]
        has_negative = self._hoped and any((block[name] < 0).any() for name in self._hoped)
        (_, first), *later = self._attempts if has_negative else self._if_positive
        out[...], error, accurate = _judge(self._tabulated, first(), inputs, self._rtol)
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

        def pick(array: Array) -> Array:
            return np.broadcast_to(array, out.shape).flat[points]

        columns = [pick(block[name]) for name in self._names]
        valid, accurate = pick(valid), pick(accurate)
        if not valid.all():
            valid[~valid] = self._statements.hold([column[~valid] for column in columns])
        for at, tape in later:
            if not len(rest := np.flatnonzero(valid & ~accurate)):
                break
            inputs = [(column[rest].astype(at.dtype), None) for column in columns]
            value, error, accurate[rest] = _judge(at, tape(), inputs, self._rtol)
            out.flat[points[rest]] = value
            if errors is not None:
                errors.flat[points[rest]] = error * at.unit + abs(value) * DOUBLE.unit + _SMALLEST
        declined = np.union1d(points[~(valid & accurate)], np.flatnonzero(infinite & ~missing))
        out.flat[declined] = np.nan
        return declined


def _empty_like(arrays: Mapping[str, Floats]) -> Floats:
    shapes = {array.shape for array in arrays.values()}
    return np.empty(shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes))


def _renamed(part: Basic, signed: Mapping[str, Symbol]) -> Basic:
    """One symbol for each name."""
    return part.xreplace({own: signed.get(own.name) or symbol(own.name) for own in part.atoms(Symbol)})


def _hoped_positive(expr: Expr) -> set[str]:
    """The divisors and arguments of logarithms in integrands. Stable forms need to know their sign."""
    parts = (part for node in expr.atoms(Expectation) for part in node.integrand.atoms(sympy.Pow, sympy.log))
    return {
        part.args[0].name
        for part in parts
        if part.args[0].is_Symbol and not (part.is_Pow and part.exp.is_Integer and part.exp.p > 0)
    }


def _attempts(expr: Expr, names: Sequence[str], nonnegative: set[str], log: bool) -> list[Attempt]:
    """The forms to try, cheapest first. Each is compiled when a point first needs it.

    A form with two outputs stands for rest * exp(exponent).
    """
    inputs = {name: Symbol(name, nonnegative=True) if name in nonnegative else symbol(name) for name in names}

    def lazily(outputs: Callable[[], Sequence[Expr]]) -> Callable[[], Tape | None]:
        @cache
        def tape() -> Tape | None:
            with SYMPY_LOCK:
                try:
                    return Tape(list(inputs.values()), outputs())
                except (Unsupported, ValueError, TypeError):  # SymPy will not order what it sees is not real
                    return None

        return tape

    def near_one() -> list[Expr]:
        other = complement(form())
        return [log1p(-lower(quick(stable(1 - form()) if other is None else other)))]

    def partly_centred() -> list[Expr]:
        return [lower(quick(bottom_up(form(), partial(centre_joint, innermost=False))))]

    form = cache(lambda: stable(_renamed(expr, inputs)))
    fast, slow = cache(lambda: lower(quick(form()))), cache(lambda: lower(careful(form())))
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
    if any(len(node.effects) > 1 for node in expr.atoms(Expectation)):
        second.insert(0, (NESTED, lazily(partly_centred)))
    return [
        (TABULATED, lazily(lambda: [fast()])),
        *second,
        (WIDE, whole),
        (WIDE, lazily(lambda: split(slow(), closed=True))),
    ]


def _judge(
    at: Precision, tape: Tape | None, inputs: Sequence[Ball], rtol: float
) -> tuple[Array, Array, Array]:
    """The values of a tape, their errors, and where they are accurate."""
    if tape is None:
        return np.nan, np.nan, np.False_
    found = tape.balls(at, inputs)
    if len(found) == 2:
        return _join(at, found[0], found[1], rtol)
    value, error = found[0][0], error_of(found[0])
    return value, error, _is_accurate(at, value, error, rtol)


def _is_accurate(at: Precision, value: Array, error: Array, rtol: float) -> Array:
    """Within the tolerance or four of the smallest doubles. Never where value or error is not finite."""
    excess = error * (at.unit / rtol)
    excess -= abs(value)
    return excess <= 4 * _SMALLEST / rtol


def _join(at: Precision, rest: Ball, exponent: Ball, rtol: float) -> tuple[Array, Array, Array]:
    """rest * exp(exponent), whose size may be beyond any number type: it is then infinite or zero."""
    spread, moved = at.unit * error_of(rest), at.unit * error_of(exponent)
    value = rest[0] * np.exp(exponent[0])
    error = abs(value) * (error_of(rest) / abs(rest[0]) + error_of(exponent) + 4)
    error += at.tiny * (1 + abs(rest[0]))
    overflows = np.log(abs(rest[0]) - spread) + exponent[0] - moved > math.log(sys.float_info.max) + 1e-9
    underflows = np.log(abs(rest[0]) + spread) + exponent[0] + moved < math.log(_SMALLEST) - 1
    value = np.where(overflows, rest[0] * np.inf, np.where(underflows, 0, value))
    accurate = overflows | underflows | (_is_accurate(at, value, error, rtol) & (moved < 1e-3))
    return value, np.where(underflows, 0, error), accurate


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
