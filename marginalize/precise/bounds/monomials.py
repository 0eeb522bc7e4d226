"""Monomials x**p exp(sum of c * monomial): powers and towers of exponentials, which compare exactly."""

from fractions import Fraction

from marginalize.precise.bounds.enclosures import Enclosure

# exp(sum of c * key), largest key first. The key None is log x, and every other key grows without bound.
Monomial = tuple[tuple["Monomial | None", Fraction], ...]
Coefficient = Fraction | Enclosure
Series = list[tuple[Monomial, Coefficient]]

UNIT: Monomial = ()
X: Monomial = ((None, Fraction(1)),)


def compare(a: Monomial | None, b: Monomial | None) -> int:
    if a is None or b is None:
        return (b is None) - (a is None)
    return 0 if a == b else trend(times(a, inverse(b)))


def trend(m: Monomial) -> int:
    """1 if the monomial grows without bound, -1 if it dies away, 0 if it is 1."""
    return (1 if m[0][1].numerator > 0 else -1) if m else 0


def times(a: Monomial, b: Monomial) -> Monomial:
    if not a or not b:
        return a or b
    (key, c), (other, d) = a[0], b[0]
    if order := compare(key, other):
        return (a[0], *times(a[1:], b)) if order > 0 else (b[0], *times(a, b[1:]))
    rest = times(a[1:], b[1:])
    return ((key, c + d), *rest) if c + d else rest


def raised(m: Monomial, p: Fraction) -> Monomial:
    return tuple((key, c * p) for key, c in m)


def inverse(m: Monomial) -> Monomial:
    return tuple((key, -c) for key, c in m)
