"""A bound on a formula's rounding error that holds over whole ranges, so that no call need compute one.

It follows the same operations as the running bound, on intervals. Where that fails or gives too much, as for
terms that cancel, the code keeps the running bound.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from sympy import Basic, Expr

from marginalize.codegen.domains import Domain
from marginalize.codegen.function_table import TABLE
from marginalize.codegen.rounding import POWER_ROUNDINGS, UNDERFLOW, is_double
from marginalize.codegen.slopes import LEAST_NORMAL, UNIT

_UNIT, _UNDERFLOW, _FLUSHED = float(UNIT), float(UNDERFLOW), float(LEAST_NORMAL / UNIT)
_LARGEST = 1e300
# While errors are this small, the slack covers their products and the rounding of the intervals' own ends.
_FIRST_ORDER, _SLACK = 1e-6, 1.001


class _Unbounded(ArithmeticError):
    pass


@dataclass(frozen=True)
class Fixed:
    """The true value is from `low` to `high`. Its error is as for `rounding.Error`, but with a number."""

    low: float
    high: float
    relative: float = 0.0
    absolute: float = 0.0

    @property
    def most(self) -> float:
        return max(-self.low, self.high)

    @property
    def least(self) -> float:
        return max(self.low, -self.high, 0.0)

    @property
    def sign(self) -> int:
        return 1 if self.low >= 0 else -1 if self.high <= 0 else 0

    @property
    def whole(self) -> float:
        """The error as an absolute one."""
        return self.relative * self.most + self.absolute

    @property
    def share(self) -> float:
        """The error as a relative one."""
        return self.relative + (self.absolute and self.absolute / self.least)


@dataclass(frozen=True)
class _Positive:
    """A positive function that is monotone on each side of zero, and a bound on its logarithm's slope."""

    value: Callable[[float], float]
    rate: Callable[[Fixed], float]


_POSITIVE = {
    "exp": _Positive(math.exp, lambda x: 1),
    "expit": _Positive(lambda x: math.exp(min(x, 0)) / (1 + math.exp(-abs(x))), lambda x: 1),
    "softplus": _Positive(lambda x: max(x, 0) + math.log1p(math.exp(-abs(x))), lambda x: 1),
    "Phi": _Positive(lambda x: math.erfc(-x / math.sqrt(2)) / 2, lambda x: 1 + max(-x.low, 0)),
    "phi": _Positive(lambda x: math.exp(-x * x / 2) / math.sqrt(2 * math.pi), lambda x: x.most + 1),
}


def fixed_bound(formula: Expr, domain: Domain, known: Mapping[Basic, Fixed] | None = None) -> Fixed | None:
    """`known` holds the bounds of any variables that are no inputs."""
    found = dict(known or {})

    def visit(node: Basic) -> Fixed:
        if node not in found:
            is_input = node.is_Symbol and not node.is_Dummy and node.name in domain
            found[node] = Fixed(*domain[node.name]) if is_input else _checked(_operation(node, visit))
        return found[node]

    try:
        return visit(formula)
    except (ArithmeticError, ValueError):
        return None


def _checked(found: Fixed) -> Fixed:
    if not (found.most < _LARGEST and _UNIT * max(found.relative, found.absolute) < _FIRST_ORDER):
        raise _Unbounded
    # An end that has underflowed is 0, which keeps its sign.
    low, high = found.low - abs(found.low) * 1e-12, found.high + abs(found.high) * 1e-12
    return Fixed(low, high, _SLACK * found.relative, _SLACK * found.absolute)


def _operation(node: Basic, visit: Callable[[Basic], Fixed]) -> Fixed:
    if not isinstance(node, Expr) or node.is_Symbol:
        raise _Unbounded
    if node.is_number:
        if node != 0 and not (node.is_finite and abs(float(node)) > 1 / _LARGEST):
            raise _Unbounded
        return Fixed(float(node), float(node), int(node != 0 and not is_double(node)))
    name, args = type(node).__name__, [visit(arg) for arg in node.args]
    if node.is_Add:
        return _sum(args)
    if node.is_Mul:
        return _product(args)
    if node.is_Pow and node.exp.is_Rational and is_double(node.exp):
        return _power(args[0], float(node.exp))
    if name in ("Max", "Min"):
        pick = max if name == "Max" else min
        return Fixed(pick(x.low for x in args), pick(x.high for x in args), 0, max(x.whole for x in args))
    if name not in (*_POSITIVE, "expm1", "log1p", "log"):
        raise _Unbounded
    return _function(name, *args)


def _sum(terms: Sequence[Fixed]) -> Fixed:
    low, high, additions = math.fsum(x.low for x in terms), math.fsum(x.high for x in terms), len(terms) - 1
    if abs(sum(x.sign for x in terms)) == len(terms):
        return Fixed(low, high, max(x.relative for x in terms) + additions, sum(x.absolute for x in terms))
    return Fixed(low, high, 0, sum(x.whole + additions * x.most for x in terms))


def _product(factors: Sequence[Fixed]) -> Fixed:
    low = high = 1.0
    for x in factors:
        ends = [a * b for a, b in product((low, high), (x.low, x.high))]
        low, high = min(ends), max(ends)
    sizes = [x.most + _UNIT * x.whole for x in factors]
    passed_on = sum(x.absolute * math.prod(sizes[:i] + sizes[i + 1 :]) for i, x in enumerate(factors))
    # In whatever order they are taken, no partial product overflows, and one that underflows grows by this.
    if not (growth := math.prod(1 + size for size in sizes)) < _LARGEST:
        raise _Unbounded
    relative = sum(x.relative for x in factors) + len(factors)
    return Fixed(low, high, relative, passed_on + len(factors) * _UNDERFLOW * growth)


def _power(base: Fixed, power: float) -> Fixed:
    if power == 2:
        square = _product([base, base])
        return Fixed(base.least**2, square.high, square.relative, square.absolute)
    if base.low < 0 or (power < 0 and not 1 / _LARGEST < base.low**-power <= base.high**-power < _LARGEST):
        raise _Unbounded
    low, high = sorted((base.low**power, base.high**power))
    return Fixed(low, high, abs(power) * base.share + POWER_ROUNDINGS + 1, _UNDERFLOW)


def _function(name: str, x: Fixed) -> Fixed:
    own = TABLE[name].roundings
    if row := _POSITIVE.get(name):
        if _UNIT * x.whole > _FIRST_ORDER:
            raise _Unbounded
        values = [row.value(end) for end in (x.low, x.high, min(max(x.low, 0), x.high))]
        relative = own + row.rate(x) * (x.whole + TABLE[name].scaling * x.most)
        return Fixed(min(values), max(values), relative, _FLUSHED * (min(values) < 1 / _LARGEST))
    if name == "expm1":
        # The slope of log|expm1(x)| in log|x| is at most 1 + max(x, 0).
        relative = own + (1 + max(x.high, 0)) * x.relative
        return Fixed(
            math.expm1(x.low), math.expm1(x.high), relative, math.exp(x.high) * x.absolute + _UNDERFLOW
        )
    if x.low < 0:
        raise _Unbounded
    if name == "log1p":
        return Fixed(math.log1p(x.low), math.log1p(x.high), own + x.relative, x.absolute + _UNDERFLOW)
    return Fixed(math.log(x.low), math.log(x.high), own, x.share)
