"""The order of terms and factors and the form of numbers, as a statistician writes them.

Every order is decided by names and structure alone, so the output is the same on every run.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from sympy import Add, Basic, Expr, Mul, Rational, S, Symbol

from marginalize.render.names import is_greek, natural, split
from marginalize.symbolic.building import Held, names_in
from marginalize.symbolic.expectation import Expectation
from marginalize.symbolic.laws import Density, Elliptical, Law, Mixture

Power = tuple[Expr, Expr]  # a base and its exponent


@dataclass(frozen=True)
class Style:
    """What the order and the numbers of a formula depend on, beside the formula."""

    effects: frozenset[str] = frozenset()
    parameters: frozenset[str] = frozenset()  # known to be no covariates
    named: frozenset[str] = frozenset()  # defined quantities, such as eta and v
    decimals: bool = False  # whether the model was typed in decimals
    typed: frozenset[Expr] = frozenset()  # the terms and the weights that the user typed
    radicands: tuple[Rational, ...] = ()  # numbers such as 1 + v, whose roots SymPy takes apart

    def is_covariate(self, name: str) -> bool:
        """A guess from the name, which affects order alone: x, z, t and words, unless they are known better."""
        if name in self.effects or name in self.parameters or name in self.named or is_greek(name):
            return False
        stem = split(name)[0]
        return len(stem) > 1 or stem in "xzt"


def style_of(parts: Sequence[Basic], declared: Sequence[Law] = (), predictor: Expr = S.Zero) -> Style:
    """The style for a derivation that consists of `parts`, in which the user typed the laws and the predictor."""
    laws = {law for part in parts for law in part.atoms(Law)}
    given = [predictor, *(arg for law in declared if not isinstance(law, Density) for arg in law.args)]
    weights = {weight for law in declared if isinstance(law, Mixture) for weight in law.weights}
    variances = {row[i] for law in laws if isinstance(law, Elliptical) for i, row in enumerate(law.matrix)}
    radicands = {r for v in variances if v.is_Rational and v > 0 for r in (1 + v, v, 1 + 2 * v)}
    return Style(
        effects=frozenset(effect.name for law in laws for effect in law.effects),
        parameters=names_in(*declared),
        decimals=any(n.q % 5 == 0 and decimal(n) for part in parts for n in _numbers(part))
        or any(n.q > 1 and decimal(n) for part in given for n in _numbers(part)),
        typed=frozenset({*weights, *Add.make_args(predictor)}),
        radicands=tuple(sorted(radicands, reverse=True)),
    )


def _numbers(node: Basic) -> Iterable[Rational]:
    """The rational numbers outside exponents."""
    if node.is_Rational:
        yield node
    for arg in node.args[:1] if node.is_Pow else node.args:
        yield from _numbers(arg)


def decimal(number: Rational) -> tuple[str, int] | None:
    """The size of a number whose decimal expansion ends: its digits, and a power of ten if they need one."""
    top, bottom = abs(int(number.p)), int(number.q)
    twos = (bottom & -bottom).bit_length() - 1
    fives, rest = 0, bottom >> twos
    while rest % 5 == 0:
        fives, rest = fives + 1, rest // 5
    places = max(twos, fives)
    # A large power of two alone, as in 1/1024, was not typed as a decimal.
    if rest > 1 or (twos > 8 and not fives) or twos - fives > 60:
        return None
    digits = str(top * 10**places // bottom)
    significant = digits.rstrip("0")
    exponent = len(digits) - 1 - places
    if exponent < -5 or len(digits) - len(significant) > 8:
        return f"{significant[0]}.{significant[1:]}".rstrip("."), exponent
    digits = digits.zfill(places + 1)
    return (f"{digits[:-places]}.{digits[-places:]}" if places else digits), 0


def _as_decimal(number: Rational, rest: Expr, style: Style) -> bool:
    if not decimal(number):
        return False
    if number.q % 5 == 0:
        return True
    if number == S.Half and rest != 1:
        # The half in v/2 comes from the mathematics, the one in 0.5 x from the user.
        return bool({rest / 2, -rest / 2} & style.typed) or (S.Half in style.typed and rest.is_Function)
    return style.decimals and not rest.has(S.Pi)


@dataclass(frozen=True)
class Quotient:
    """A term as it is written. A rational base with exponent 1 is an integer, or is to be a decimal."""

    negative: bool
    top: tuple[Power, ...]
    bottom: tuple[Power, ...]


def quotient(term: Expr, style: Style, exact: bool = False) -> Quotient:
    """`exact` keeps fractions, as in an exponent."""
    number, rest = term.as_coeff_Mul(rational=True)
    negative, number = bool(number < 0), abs(number)
    powers = [(f.base, f.exp) if f.is_Pow else (f, S.One) for f in Mul.make_args(rest) if f != 1]
    number, powers = _tidy_roots(number, powers, style)
    top = [(base, power) for base, power in powers if not (power.is_Rational and power < 0)]
    bottom = [(base, -power) for base, power in powers if power.is_Rational and power < 0]
    top, bottom = (sorted(side, key=lambda p: _factor_key(p, style)) for side in (top, bottom))
    if number.q > 1 and (number.q % 5 == 0 or not exact) and _as_decimal(number, rest, style):
        above, below = number, S.One
    else:
        above, below = S(number.p), S(number.q)
    if above != 1 or not top:
        top.insert(0, (above, S.One))
    if below != 1:
        bottom.insert(0, (below, S.One))
    return Quotient(negative, tuple(top), tuple(bottom))


def _tidy_roots(number: Rational, powers: list[Power], style: Style) -> tuple[Rational, list[Power]]:
    """Undo SymPy's form for roots of numbers: 5 sqrt(34)/34 is 1/sqrt(1.36), and sqrt(2)/2 is 1/sqrt(2)."""
    root = next((p for p in powers if p[0].is_Integer and p[1] == S.Half), None)
    if root is None:
        return number, powers
    powers = [p for p in powers if p is not root]
    radicand, side = root[0], S.Half
    if number.q % radicand == 0:
        number, side = number * radicand, -S.Half
    if style.decimals:
        square = number**2 * radicand ** (2 * side)
        forms = [
            (coefficient, candidate, power)
            for candidate in (*style.radicands, 1 / square, square)
            for power in (-S.Half, S.Half)
            if decimal(candidate)
            and (coefficient := _exact_root(square / candidate ** (2 * power)))
            and decimal(coefficient)
        ]
        if forms:
            number, radicand, side = min(forms, key=lambda f: (f[0] != 1, f[1] not in style.radicands))
    if (S.Pi, side) in powers:
        powers.remove((S.Pi, side))
        radicand *= S.Pi
    return number, [(radicand, side), *powers]


def _exact_root(square: Rational) -> Rational | None:
    (top, whole_top), (bottom, whole_bottom) = (sympy.integer_nthroot(n, 2) for n in (square.p, square.q))
    return Rational(top, bottom) if whole_top and whole_bottom else None


def _structure(node: Basic) -> tuple[Any, ...]:
    """A total order on expressions."""
    if isinstance(node, Symbol):
        return 1, natural(node.name), ()
    if node.is_Rational:
        return 0, (abs(node), node), ()
    args = [_structure(arg) for arg in node.args]
    return 2, type(node).__name__, tuple(sorted(args) if node.is_Add or node.is_Mul else args)


def _factor_key(power: Power, style: Style) -> tuple[Any, ...]:
    base, exponent = power
    if isinstance(base, Symbol):
        name = base.name
        rank = (
            5 if style.is_covariate(name) else 4 if name in style.effects else 3 if name in style.named else 2
        )
    elif (
        base.is_Rational
        or isinstance(base, Held | sympy.NumberSymbol)
        or base == base.as_coeff_Mul()[0] * S.Pi
    ):
        rank = 1 if exponent.is_Rational else 6
    elif base.is_Function:
        rank = 8 if isinstance(base, sympy.exp) else 9
    else:
        rank = 10 if base.has(Expectation) else 9.5 if base.atoms(sympy.Function) else 7
    return rank, _structure(base), _structure(exponent)


def _is_monomial(term: Expr) -> bool:
    return all(
        base.is_Atom and power.is_Integer for base, power in (f.as_base_exp() for f in Mul.make_args(term))
    )


def _term_key(term: Expr, style: Style) -> tuple[Any, ...]:
    number, rest = term.as_coeff_Mul(rational=True)
    powers = [factor.as_base_exp() for factor in Mul.make_args(rest)]
    symbols = {base.name: power for base, power in powers if base.is_Symbol and power.is_Rational}
    names = sorted(names_in(rest), key=natural)
    effects = [natural(name) for name in names if name in style.effects]
    coefficients = [natural(name) for name in symbols if re.fullmatch("beta|b", split(name)[0])]
    if rest == 1:
        kind = 1
    elif not _is_monomial(rest):
        kind = 4 if rest.has(Expectation) else 3
    else:
        kind = 0 if len(symbols) == 1 and split(names[0])[0] in ("eta", "mu") and not effects else 2
    return (
        bool(effects) and kind < 3,
        kind,
        sorted(coefficients) if kind == 2 else [],
        sum(power for name, power in symbols.items() if style.is_covariate(name) or name in style.effects),
        sum(symbols.values()) if kind == 2 and not any(map(style.is_covariate, symbols)) else 0,
        bool(number < 0) and kind > 2,
        [natural(name) for name in names] if kind < 3 else [],
        _structure(rest),
    )


def terms(expr: Expr, style: Style) -> list[Expr]:
    """The terms of a sum: eta first, then by degree in the covariates, and the effects last."""
    ordered = sorted(Add.make_args(expr), key=lambda term: _term_key(term, style))

    def is_negative(term: Expr) -> bool:
        return bool(term.as_coeff_Mul()[0] < 0)

    def is_fitted(term: Expr) -> bool:
        return (
            abs(term.as_coeff_Mul()[0]) != 1
            and any(map(style.is_covariate, names_in(term)))
            and _is_monomial(term)
        )

    # A fitted predictor starts with its intercept, whatever the sign. Other sums start with a plus if they can.
    if is_negative(ordered[0]) and not (ordered[0].is_Rational and any(map(is_fitted, ordered))):
        first = next((i for i, term in enumerate(ordered) if not is_negative(term)), 0)
        ordered.insert(0, ordered.pop(first))
    return ordered


def in_order(parts: Iterable[Basic]) -> list[Basic]:
    """For the arguments of max, min, and and or, which SymPy keeps as a set."""
    return sorted(parts, key=_structure)


def indicated(node: Basic) -> Basic | None:
    """The statement of which `node` is the indicator, if it is one."""
    is_indicator = (
        isinstance(node, sympy.Piecewise) and node.args[0][0] == 1 and node.args[1:] == ((0, True),)
    )
    return node.args[0][1] if is_indicator else None
