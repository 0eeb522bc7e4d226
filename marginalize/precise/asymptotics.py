"""How a function of x behaves for all x beyond a given start, however far.

The function is written as a sum of coefficient * monomial. A monomial is x**p exp(sum of c * monomial), so
powers and towers of exponentials are compared exactly. A coefficient is a fraction where it is known, and
otherwise an enclosure that holds for every x >= start. With start = inf the result gives the limit.
"""

import math
from fractions import Fraction
from functools import cmp_to_key
from math import inf

from marginalize.precise import enclosures, function_bounds
from marginalize.precise.bounds import exponent_form
from marginalize.precise.constants import Number, log_size, may_be_zero, midpoint
from marginalize.precise.enclosures import HUGE, Enclosure, constant, exp_above, exp_below, polar, rectangle
from marginalize.precise.graph import Node, ordered

# exp(sum of c * key), largest key first. The key None is log x.
Monomial = tuple[tuple["Monomial | None", Fraction], ...]
Coefficient = Fraction | Enclosure
Series = list[tuple[Monomial, Coefficient]]

_ONE = Fraction(1)
UNIT: Monomial = ()
X: Monomial = ((None, _ONE),)
_REST = (UNIT, rectangle(0, 0.7))  # log(1 + exp(x)) - max(x, 0)
_MOST_TERMS = 16
_TIE = Fraction(1, 2**70)  # constants carry more bits than this; a smaller difference may be their rounding


def _compare(a: Monomial | None, b: Monomial | None) -> int:
    if a is None or b is None:
        return (b is None) - (a is None)
    return 0 if a == b else trend(_times(a, _raised(b, -_ONE)))


def trend(m: Monomial) -> int:
    """1 if the monomial grows without bound, -1 if it dies away, 0 if it is 1."""
    return (1 if m[0][1].numerator > 0 else -1) if m else 0


def _times(a: Monomial, b: Monomial) -> Monomial:
    if not a or not b:
        return a or b
    (key, c), (other, d) = a[0], b[0]
    if order := _compare(key, other):
        return (a[0], *_times(a[1:], b)) if order > 0 else (b[0], *_times(a, b[1:]))
    rest = _times(a[1:], b[1:])
    return ((key, c + d), *rest) if c + d else rest


def _raised(m: Monomial, p: Fraction) -> Monomial:
    return tuple((key, c * p) for key, c in m)


def _enclosed(c: Coefficient) -> Enclosure:
    return c if isinstance(c, Enclosure) else constant(c)


def _coefficient(x: Number) -> Coefficient:
    if isinstance(x, Fraction):
        return x
    return constant(x) if may_be_zero(x) or x.r << 72 > abs(x.m) or abs(x.e) > 10**5 else midpoint(x)


def _end(c: Enclosure, upper: bool) -> Fraction | None:
    """An end of a real enclosure as a fraction, also outside the range of doubles."""
    value = c.high if upper else c.low
    if 1e-280 < abs(value) < 1e280:
        return Fraction(value)
    outer = not c.sign or (c.sign > 0) == upper
    size = c.ceiling if outer else c.floor
    if (outer and size > 1e5) or (not outer and size < -1e5):
        return None if outer else Fraction(0)
    twos = max(min(size, 1e5), -1e5) / math.log(2)
    sign = c.sign or (1 if upper else -1)
    return sign * Fraction(2) ** (math.ceil(twos) + 1 if outer else math.floor(twos) - 1)


class Expansion:
    """The series of the nodes of a graph in one variable, for x >= start >= 1.

    Where only bounds are known for a growing exponent, its exponential is bounded from above, or with
    `from_below` from below. Either way the series is true.
    """

    def __init__(self, start: float, from_below: bool = False) -> None:
        self.start, self.from_below = start, from_below

    def of(self, root: Node) -> Series:
        known: dict[Node, Series] = {}
        for node in ordered(root):
            known[node] = self._step(node, [known[arg] for arg in node.args])
        return known[root]

    def _step(self, node: Node, args: list[Series]) -> Series:
        if node.op in ("constant", "affine", "sum"):
            parts: list[Series] = [[(X, _ONE)]] if node.op == "affine" else args
            terms: Series = [(UNIT, _coefficient(node.data[0]))]
            for k, part in zip(node.data[1:], parts, strict=True):
                terms += part if k == 1 else self._product(part, [(UNIT, _coefficient(k))])
            return self._collected(terms)
        if node.op == "product":
            result = args[0]
            for factor in args[1:]:
                result = self._product(result, factor)
            return result
        if node.op == "power":
            return self._power(args[0], node.data[0])
        if node.op == "select":
            if sign := self.leading(args[0])[1].sign:
                return args[2 + sign]
            return self._product(self._collected(args[1] + args[3], merge=False), [(UNIT, rectangle(0, 1))])
        if node.external:
            return [(UNIT, node.external.bound(*map(self.range, args)))]
        return self._function(node.op, args[0])

    def _collected(self, terms: Series, merge: bool = True) -> Series:
        """Like terms added up. Without `merge` they may not cancel."""
        result: Series = []
        for m, c in terms:
            if isinstance(c, Fraction) and not c:
                continue
            at = next((i for i, (other, _) in enumerate(result) if other == m), None)
            if at is None:
                result.append((m, c))
                continue
            d = result.pop(at)[1]
            if not merge:
                result.append((m, enclosures.join(_enclosed(c), _enclosed(d))))
            elif isinstance(c, Enclosure) or isinstance(d, Enclosure):
                result.append((m, enclosures.total([_enclosed(c), _enclosed(d)])))
            elif c + d:
                tied = abs(c + d) < _TIE * abs(c)
                result.append((m, polar(0, -inf, log_size(2 * _TIE * c)) if tied else c + d))
        return result if len(result) <= _MOST_TERMS else [self.leading(result)]

    def _product(self, a: Series, b: Series) -> Series:
        if len(a) * len(b) > _MOST_TERMS:
            a, b = [self.leading(a)], [self.leading(b)]
        terms: Series = []
        for m, c in a:
            for n, d in b:
                exact = isinstance(c, Fraction) and isinstance(d, Fraction)
                k = c * d if exact else enclosures.product([_enclosed(c), _enclosed(d)])  # type: ignore[operator]
                terms.append((_times(m, n), k))
        return terms if min(len(a), len(b)) == 1 else self._collected(terms)

    def leading(self, series: Series) -> tuple[Monomial, Enclosure]:
        """The series as one term."""
        if len(series) < 2:
            return (series[0][0], _enclosed(series[0][1])) if series else (UNIT, enclosures.ZERO)
        lead = max((m for m, _ in series), key=cmp_to_key(_compare))
        inverse = _raised(lead, -_ONE)
        return lead, enclosures.total([self._term_range(_times(m, inverse), c) for m, c in series])

    def _term_range(self, m: Monomial, c: Coefficient) -> Enclosure:
        if not m:
            return _enclosed(c)
        if trend(m) > 0:
            return enclosures.product([_enclosed(c), polar(1, -self.log_sup(_raised(m, -_ONE)), inf)])
        return enclosures.product([_enclosed(c), polar(1, -inf, self.log_sup(m))])

    def range(self, series: Series) -> Enclosure:
        return self._term_range(*self.leading(series))

    def log_sup(self, m: Monomial) -> float:
        """A bound on log m over x >= start, for a monomial that dies away: its first term rules the rest."""
        if self.start == inf:
            return -HUGE
        (key, c), share = m[0], 0.0
        for other, d in m[1:]:
            if d > 0 and key is not None:
                share += exp_above(log_size(d / c) + self._log_sup_ratio(other, key))
        if share >= 1:
            return inf
        least = math.log(self.start) if key is None else exp_below(-self.log_sup(_raised(key, -_ONE)))
        return -exp_below(log_size(c) + math.log((1 - share) * least)) if least else 0.0

    def _log_sup_ratio(self, small: Monomial | None, large: Monomial) -> float:
        inverse = _raised(large, -_ONE)
        if small is not None:
            return self.log_sup(_times(small, inverse))
        # log(x) / x**p falls once log x is past 1/p.
        p = large[0][1] if large[0][0] is None else _ONE
        peak = max(math.log(self.start), float(1 / p))
        rest = _times(_raised(X, p), inverse)
        return math.log(peak) - float(p) * peak + (self.log_sup(rest) if rest else 0.0)

    def _power(self, base: Series, p: Number) -> Series:
        if p in (2, 3, 4) and len(base) > 1:
            return self._product(self._power(base, midpoint(p) - 1) if p != 2 else base, base)
        if p in (-2, -1, 2, 3, 4) and len(base) == 1 and isinstance(c := base[0][1], Fraction):
            return [(_raised(base[0][0], midpoint(p)), c ** midpoint(p).numerator)]
        m, c = self.leading(base)
        return [(_raised(m, midpoint(p)), enclosures.power(c, *exponent_form(p)))]

    def _exp(self, series: Series) -> Series:
        m: Monomial = UNIT
        bounded = [(n, c) for n, c in series if trend(n) <= 0]
        factors = [function_bounds.exp(level := self.range(bounded))] if bounded else []
        if self.from_below and bounded and level.ceiling < HUGE / 10:
            # However small the exponential of a bounded function is, it is not zero.
            factors[0].floor = max(factors[0].floor, -HUGE / 1e6)
        for n, c in series:
            if trend(n) <= 0:
                continue
            rate = c
            if isinstance(rate, Enclosure):
                below = self.from_below
                if (end := _end(rate, upper=not below)) is None:
                    return [(UNIT, polar(1, -inf, inf))]
                factors.append(polar(1, 0.0, inf) if below else polar(1, -inf, 0.0))
                rate = end
            if rate:
                m = _times(m, ((n, rate),))
        return [(m, enclosures.product(factors) if factors else _ONE)]

    def _log(self, series: Series) -> Series:
        m, c = self.leading(series)
        terms: Series = [(UNIT, function_bounds.log(c))]
        for key, rate in m:
            # 0 <= log x <= 3 x**(1/8)
            slow = _raised(X, Fraction(1, 8)), enclosures.product([constant(rate), polar(1, -inf, 1.1)])
            terms.append(slow if key is None else (key, rate))
        return self._collected(terms)

    def _function(self, name: str, x: Series) -> Series:
        if name in ("exp", "log"):
            return self._exp(x) if name == "exp" else self._log(x)
        m, c = self.leading(x)
        z = self._term_range(m, c)
        if name in function_bounds.LIKE_IDENTITY and trend(m) < 0 and z.ceiling < function_bounds.SMALL:
            return [(m, enclosures.nearly(c, math.exp(z.ceiling), real=True))]
        if trend(m) > 0 and (unbounded := self._far_out(name, x, z)) is not None:
            return unbounded
        return [(UNIT, function_bounds.FUNCTIONS[name](z))]

    def _far_out(self, name: str, x: Series, z: Enclosure) -> Series | None:
        """The functions that grow or die away with their argument."""
        if name == "expm1" and z.sign >= 0:
            return self._collected([*self._exp(x), (UNIT, -_ONE)])
        if name == "softplus":
            if z.sign < 0:
                return self._product(self._exp(x), [(UNIT, rectangle(0.69, 1))])
            return self._collected([*self._product(x, [(UNIT, _ONE if z.sign else rectangle(0, 1))]), _REST])
        if name == "log1p":
            return self._log(self._collected([*x, (UNIT, _ONE)]))
        if name == "expit" and z.sign < 0:
            return self._product(self._exp(x), [(UNIT, function_bounds.expit(-z))])
        if name == "acot" and z.low > 1:
            return self._product(self._power(x, -_ONE), [(UNIT, rectangle(0.78, 1))])
        if name == "Phi" and z.high < -1:
            # Mills' ratio: |x| Phi(x)/phi(x) lies between 1/2 and 1.
            ratio = self._product(self._bell(x), self._power(x, -_ONE))
            return self._product(ratio, [(UNIT, rectangle(-0.4, -0.19))])
        if name == "hazard" and z.high < -1:
            return self._collected([*self._negated(x), (UNIT, rectangle(0, 0.8))])
        if name == "hazard" and z.low > 1:
            return self._product(self._bell(x), [(UNIT, rectangle(0.39, 0.48))])
        if name == "log_Phi" and z.high < -1:
            return self._log(self._function("Phi", x))
        if name == "log_Phi" and z.low > 1:
            return self._product(self._function("Phi", self._negated(x)), [(UNIT, rectangle(-1.2, -1))])
        if name == "log_factorial" and z.low > 1:
            # Stirling: (x + 1/2) log x - x, and a little more than log(2 pi)/2.
            main = self._product(self._collected([*x, (UNIT, _ONE / 2)]), self._log(x))
            return self._collected([*main, *self._negated(x), (UNIT, rectangle(0.91, 1.01))])
        return None

    def _negated(self, x: Series) -> Series:
        return self._product(x, [(UNIT, -_ONE)])

    def _bell(self, x: Series) -> Series:
        return self._exp(self._product(self._product(x, x), [(UNIT, -_ONE / 2)]))

    def log_integral(self, root: Node) -> float:
        """A bound on the logarithm of the integral of |root| from the start on: sup x**2 |root|."""
        m, c = self.leading(self.of(root))
        weighted = _times(m, _raised(X, Fraction(2)))
        if trend(weighted) > 0:
            return inf
        return c.ceiling + (self.log_sup(weighted) if weighted else 0.0)


def diverges(root: Node) -> bool:
    """Whether the integral of |root| out to infinity is shown to be infinite."""
    expansion = Expansion(inf, from_below=True)
    m, c = expansion.leading(expansion.of(root))
    return bool(c.sign) and c.floor > -HUGE / 10 and trend(_times(m, X)) >= 0
