"""Arithmetic on truncated series, whose exponents may be negative or fractions."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from math import inf

from marginalize.derivation.series.coefficients import Coefficient

Exponent = Fraction | float  # the float is infinity


class NoSeries(Exception):
    """There is no such series. The message says why."""


class TooShort(Exception):
    """All the terms that are known have cancelled, so more are needed."""


@dataclass(frozen=True)
class Series:
    """The sum of c x**e over `terms`, plus O(x**order). No term beyond x**limit is kept."""

    terms: dict[Fraction, Coefficient]
    order: Exponent
    limit: Fraction

    def like(self, terms: Iterable[tuple[Fraction, Coefficient]], order: Exponent) -> "Series":
        total: dict[Fraction, Coefficient] = {}
        for exponent, value in terms:
            total[exponent] = total[exponent] + value if exponent in total else value
        order = min([order, *(e for e, value in total.items() if value and e > self.limit)])
        return Series({e: total[e] for e in sorted(total) if total[e] and e < order}, order, self.limit)

    @property
    def start(self) -> Exponent:
        """No term has a lower exponent."""
        return next(iter(self.terms), self.order)

    @property
    def is_zero(self) -> bool:
        return self.start == inf

    def __add__(self, other: "Series") -> "Series":
        return self.like([*self.terms.items(), *other.terms.items()], min(self.order, other.order))

    def __mul__(self, other: "Series") -> "Series":
        pairs = [(e + f, a, b) for e, a in self.terms.items() for f, b in other.terms.items()]
        beyond = (e for e, _, _ in pairs if e > self.limit)
        order = min(self.order + other.start, other.order + self.start, *beyond)
        return self.like(((e, a * b) for e, a, b in pairs if e < order), order)

    def scaled(self, factor: Coefficient, shift: Fraction = Fraction(0)) -> "Series":
        """Times factor * x**shift."""
        return self.like(((e + shift, value * factor) for e, value in self.terms.items()), self.order + shift)

    def beyond(self, exponent: Fraction) -> "Series":
        return self.like((term for term in self.terms.items() if term[0] > exponent), self.order)

    @property
    def reach(self) -> int:
        """The highest power of this series, which tends to zero, that can give a term."""
        if self.start <= 0:
            raise TooShort
        return 0 if self.is_zero else int(self.limit / self.start)

    def composed(self, coefficients: Iterable["Series"]) -> "Series":
        """The sum of coefficients[k] * self**k. They are asked for up to k = `reach`."""
        reach, rest = self.reach, iter(coefficients)
        total, power = next(rest), self
        for k in range(reach):
            power = power * self if k else power
            total += next(rest) * power
        return self.like(total.terms.items(), min(total.order, (reach + 1) * self.start))
