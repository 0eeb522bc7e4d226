"""Showing by algebra that a computed number is exactly zero, or some other fraction, which no precision can.

Each constant remembers the operation that made it. From that record it is written as a sum of rational
multiples of monomials, by rules that hold for all real numbers. So sqrt(2)**2 - 2 has no terms left, and
neither has a linear form at its own root. Two balls that merely coincide are never taken for equal.
"""

import math
from collections.abc import Hashable, Iterable
from fractions import Fraction

from marginalize.precise.arithmetic.balls import Ball

# A name for a number, and a sign s. The atom is s times that number, hence positive; or, if s is 0, itself.
Atom = tuple[Hashable, int]
Monomial = frozenset[tuple[Atom, Fraction]]
Form = dict[Monomial, Fraction]

_ONE = Fraction(1)
_UNIT: Monomial = frozenset()
_PI: Monomial = frozenset({((("pi",), 1), _ONE)})
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47)
_DEEPEST, _MOST_NUMBERS, _LONGEST = 60, 3000, 20_000  # past these, a part stays as it is


def rational_value(x: Ball) -> Fraction | None:
    form = _Reader().form(x, 0)
    return form.get(_UNIT, Fraction(0)) if form.keys() <= {_UNIT} else None


class _Reader:
    def __init__(self) -> None:
        self._known: dict[Ball, Form] = {}

    def form(self, x: Fraction | Ball, depth: int) -> Form:
        if not isinstance(x, Ball):
            return {_UNIT: x} if x else {}
        if x not in self._known:
            is_readable = x.origin and depth < _DEEPEST and len(self._known) < _MOST_NUMBERS
            self._known[x] = self._read(x, depth + 1) if is_readable else _atom(x, x)
        return self._known[x]

    def _read(self, x: Ball, depth: int) -> Form:
        operation, *operands = x.origin
        if operation == "root":
            return _atom(x, x)
        forms = [self.form(operand, depth) for operand in operands]
        if operation in ("+", "-"):
            return _sum(forms) if operation == "+" else _scaled(forms[0], -_ONE)
        if operation == "*":
            return _product(*map(_as_one_term, forms, operands))
        if operation == "**" and isinstance(p := operands[1], Fraction) and p.denominator == 1:
            ((monomial, k),) = _as_one_term(forms[0], operands[0]).items()
            if abs(p) * (k.numerator.bit_length() + k.denominator.bit_length()) < _LONGEST:
                return _term(k**p.numerator, ((atom, n * p) for atom, n in monomial))
        elif operation in ("**", "log") and (found := _log(_as_one_term(forms[0], operands[0]))) is not None:
            if operation == "log":
                return found
            pairs = ((a, b) for a in found.items() for b in forms[1].items())
            return _exp(_sum(_product(dict([a]), dict([b])) for a, b in pairs))
        elif operation == "exp":
            return _exp(forms[0])
        elif operation in ("sin", "cos") and forms[0].keys() == {_PI}:
            turns = forms[0][_PI] + Fraction(operation == "cos", 2)
            if turns.denominator == 1:
                return {}
        return _atom((operation, *(frozenset(form.items()) for form in forms)), x)


def _sign(x: Fraction | Ball) -> int:
    m, r = (x.m, x.r) if isinstance(x, Ball) else (x, 0)
    return (m > r) - (m < -r)


def _atom(name: Hashable, value: Ball) -> Form:
    return {frozenset({((name, _sign(value)), _ONE)}): Fraction(_sign(value) or 1)}


def _scaled(form: Form, k: Fraction) -> Form:
    return {monomial: c * k for monomial, c in form.items()}


def _sum(forms: Iterable[Form]) -> Form:
    total: Form = {}
    for form in forms:
        for monomial, c in form.items():
            total[monomial] = total.get(monomial, 0) + c
    return {monomial: c for monomial, c in total.items() if c}


def _as_one_term(form: Form, value: Fraction | Ball) -> Form:
    """A sum becomes an atom, since multiplying it out would hide it from its own reciprocal."""
    if len(form) == 1:
        return form
    k = max(map(abs, form.values()), default=_ONE) * (_sign(value) or 1)
    return {frozenset({((frozenset(_scaled(form, 1 / k).items()), abs(_sign(value))), _ONE)}): k}


def _product(a: Form, b: Form) -> Form:
    ((m, c),), ((n, d),) = a.items(), b.items()
    return _term(c * d, [*m, *n])


def _term(k: Fraction, factors: Iterable[tuple[Atom, Fraction]]) -> Form:
    powers: dict[Atom, Fraction] = {}
    for atom, p in factors:
        powers[atom] = powers.get(atom, 0) + p
    for atom, p in powers.items():
        if isinstance(n := atom[0], int) and abs(p) * n.bit_length() < _LONGEST:
            k, powers[atom] = k * Fraction(n) ** math.floor(p), p % 1
    left = [(atom, p) for atom, p in powers.items() if p]
    if len(left) == 1 and left[0][1] == 1 and isinstance(terms := left[0][0][0], frozenset):
        return _scaled(dict(terms), k)
    return {frozenset(left): k}


def _log(term: Form) -> Form | None:
    """None unless each factor is known to be positive."""
    ((monomial, k),) = term.items()
    if k < 0 or not all(side for (_, side), _ in monomial):
        return None
    factors = list(monomial)
    for n, side in ((k.numerator, _ONE), (k.denominator, -_ONE)):
        for prime in _PRIMES:
            while n % prime == 0 and len(factors) < _MOST_NUMBERS:
                n //= prime
                factors.append(((prime, 1), side))
        factors += [((n, 1), side)] if n > 1 else []
    return _sum({_log_of(atom): p} for atom, p in factors)


def _log_of(atom: Atom) -> Monomial:
    name = atom[0]
    if isinstance(name, tuple) and name[0] == "exp of":
        return name[1]
    return frozenset({((("log of", atom), 0), _ONE)})


def _exp(form: Form) -> Form:
    return _term(_ONE, ((_exp_of(monomial), c) for monomial, c in form.items()))


def _exp_of(monomial: Monomial) -> Atom:
    if len(monomial) == 1:
        (((name, _), p),) = monomial
        if p == 1 and isinstance(name, tuple) and name[0] == "log of":
            return name[1]
    return ("exp of", monomial), 1
