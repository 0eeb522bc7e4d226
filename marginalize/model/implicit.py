"""A quantity that holds a quantile with no formula: the root of "distribution function = p"."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Any, Literal, NoReturn

import numpy as np
import sympy
from sympy import Expr, S

from marginalize.derivation import Derivation, derive
from marginalize.derivation.references import MAX_DIGITS, read_digits
from marginalize.errors import AccuracyError, ModelError
from marginalize.model.averaging import broadcast, in_global_context
from marginalize.precise import Reference
from marginalize.symbolic import special
from marginalize.symbolic.building import SYMPY_LOCK, names_in, substitute
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.numbers import RTOL
from marginalize.symbolic.points import Point, by_name, require_names

_GUARD_DIGITS = (10, 40)  # tried in turn: far in a tail, or near zero, the root needs more
_MAX_SIZE = 2**1024  # of a root


@dataclass(frozen=True, repr=False)
class Implicit(Derivation):
    """A result that is monotone in the name `root`, at which the rising function `below` equals `level`.

    The root is enclosed by two numbers at which `below` differs from `level` by more than its error, so the
    quantity lies between its values at those two.
    """

    root: str = ""
    below: Expr = S.Zero
    level: Expr = S.Zero

    @cached_property
    def is_closed_form(self) -> bool:
        return False

    @cached_property
    def inputs(self) -> frozenset[str]:
        return (self._given_root.inputs | self._equation[0].inputs | names_in(self.level)) - {self.root}

    @cached_property
    def _given_root(self) -> Derivation:
        """The quantity with the root as an input, and so without the last condition, which defines it."""
        record = {item.name: getattr(self, item.name) for item in fields(Derivation)}
        return Derivation(**{**record, "names": self.names | {self.root}, "conditions": self.conditions[:-1]})

    @cached_property
    def _equation(self) -> list[Derivation]:
        names = self._given_root.names
        required = [own for own in self.requirements if self.root not in names_in(own.holds)]
        return [derive(side, requirements=required, names=names) for side in (self.below, self.level)]

    def reference(
        self,
        at: Point | None = None,
        digits: int = 30,
        certify: bool = False,
        *,
        method: Literal["auto", "quadrature"] = "auto",
    ) -> Reference:
        """The value at a point, right to `digits` significant digits, or an error."""
        point, digits = by_name(at, self.names), read_digits(digits)
        require_names(point, self.inputs)
        own = {name: point[name] for side in self._equation for name in sorted(side.inputs - {self.root})}
        for guard in _GUARD_DIGITS:
            working = min(digits + guard, MAX_DIGITS)
            # A curve over the covariates of the fixed part has one root for all its points.
            key = "root", working, guard, certify, method, *map(_identity, own.values())
            ends = self.memo(key, partial(self._enclose, own, working, guard // 2, certify, method))
            if not ends:
                continue
            one, other = (
                self._given_root.reference({**point, self.root: end}, working, certify, method=method)
                for end in ends
            )
            with special.context(4 * working + 64) as ctx:
                a, b, *errors = map(ctx.convert, (one.value, other.value, one.error, other.error))
                error = (abs(a - b) + sum(errors)) * (1 + ctx.mpf(2) ** -20)
                if error <= abs(a) * ctx.mpf(10) ** -digits / 2:
                    how = "an enclosed root of the distribution function"
                    return Reference(one.value, in_global_context(error), digits, how, certify)
        raise AccuracyError(
            f"cannot deliver {digits} digits of the {self.subject.quantity}: it is zero or nearly so, or the "
            "distribution function is flat there"
        )

    def _enclose(
        self, point: Mapping[str, Any], digits: int, spare: int, certify: bool, method: Any
    ) -> tuple[Fraction, ...]:
        """Two numbers on either side of the root, or none if these digits do not tell them apart.

        They agree to all but the `spare` digits.
        """
        below, level = self._equation
        target = level.reference(point, digits, certify)
        with special.context(4 * digits + 64) as ctx:

            def exact(number: Any) -> Fraction:
                sign, mantissa, exponent, _ = ctx.convert(number)._mpf_
                return (-1) ** sign * int(mantissa) * Fraction(2) ** exponent

            def excess(q: Any, proven: bool = False) -> Any:
                """`below` less `level`, or zero where that is within their errors."""
                found = below.reference({**point, self.root: exact(q)}, digits, proven, method=method)
                gap = ctx.convert(found.value) - ctx.convert(target.value)
                return (
                    gap if abs(gap) > 2 * (ctx.convert(found.error) + ctx.convert(target.error)) else ctx.zero
                )

            tolerance = ctx.mpf(10) ** -(digits - spare)
            if (root := _root(excess, ctx.one, tolerance / 4)) is None:
                return ()
            low, high = (root + side * tolerance * max(abs(root), 1) for side in (-1, 1))
            return (exact(low), exact(high)) if excess(low, certify) < 0 < excess(high, certify) else ()

    def evaluate(self, at: Point | None = None, *, log: bool = False, rtol: float = RTOL) -> Any:
        """The values as float64, each from `reference`."""
        if log:
            return self._with(sympy.log(self.problem)).evaluate(at, rtol=rtol)
        arrays, shape = broadcast(self, at, rtol)
        points = ({name: array[i] for name, array in arrays.items()} for i in range(math.prod(shape)))
        digits = 2 - math.floor(math.log10(rtol))
        values = [
            math.nan if any(map(math.isnan, point.values())) else float(self.reference(point, digits))
            for point in points
        ]
        return np.reshape(values, shape)[()]

    def _with(self, problem: Expr) -> Derivation:
        outer = derive(problem, self.subject, requirements=self.requirements, names=self.names)
        return implicit(outer, self.root, self.below, self.level)

    def substituted(self, values: Mapping[str, Expr], raw: Iterable[Any] = ()) -> Derivation:
        if self.root in names_in(*values.values()):
            raise ModelError(f"{self.root} stands for the quantile of the effects: choose another name")
        with SYMPY_LOCK:
            outer = self._given_root.substituted(values, raw)
            return implicit(outer, self.root, substitute(self.below, values), substitute(self.level, values))

    @property
    def unsolved(self) -> Derivation:
        return self

    def _needs_formula(self, *_: Any, **__: Any) -> NoReturn:
        raise ModelError("this is not offered for a quantile with no formula: ask it of share_below(level)")

    diff = estimate = verify = code = _needs_formula


def _root(rising: Callable[[Any], Any], one: Any, tolerance: Any) -> Any:
    """Where the function changes sign, to `tolerance` absolutely below 1 and relatively above; or None.

    Each of Ridders' steps at least halves the bracket, and they converge quadratically where it is smooth.
    """
    ends = []
    for end in (-one, one):
        while (value := rising(end)) * end <= 0:
            if abs(end := end * 2 * abs(end)) > _MAX_SIZE:
                return None
        ends.append((end, value))
    (low, below), (high, above) = ends
    while high - low > tolerance * max(abs(low), abs(high), 1):
        at_middle = rising(middle := (low + high) / 2)
        guess = middle - (middle - low) * at_middle / (at_middle**2 - below * above) ** 0.5
        for place, value in ((middle, at_middle), (guess, rising(guess))):
            if not value:
                return place
            if value < 0 and place > low:
                low, below = place, value
            elif value > 0 and place < high:
                high, above = place, value
    return (low + high) / 2


def _identity(value: Any) -> tuple[Any, ...]:
    """What tells one value of a point from another. An mpf does not print all its digits."""
    return type(value), str(value), getattr(value, "_mpf_", None)


def implicit(outer: Derivation, root: str, below: Expr, level: Expr) -> Implicit:
    """`outer`, where its name `root` is what makes `below` equal `level`."""
    equation = Condition(
        sympy.Eq(below, level, evaluate=False), f"`{root}` is not the quantile", existence=False
    )
    whole = replace(
        outer, names=(outer.names | names_in(below, level)) - {root}, conditions=(*outer.conditions, equation)
    )
    return Implicit(**whole.__getstate__(), root=root, below=below, level=level)
