"""Integrates the integrand times an elementary density, piece by piece."""

from dataclasses import dataclass, replace

import sympy
from sympy import Add, Dummy, Expr, Heaviside, Max, Min, Mul, S, atan, cos, exp, log, sin

from marginalize.rules.growth import surely_exists
from marginalize.rules.library.canonical import softplus_argument
from marginalize.rules.library.gaussian import varies
from marginalize.rules.library.kinks import innermost_kink, split_at
from marginalize.rules.library.logistic import in_partial_fractions
from marginalize.rules.rule import Rewrite, rule
from marginalize.rules.simplification.algebraic import size
from marginalize.rules.terms import is_zero, merge_exponentials, split_product
from marginalize.symbolic.building import apply, exponential, power, substitute
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.functions import Phi, expit, phi
from marginalize.symbolic.laws import Normal
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.polynomials import Linear, depends, linear, polynomial, whole_power

_MAX_PIECES = 16
_DILOGARITHM = sympy.Function("dilogarithm")  # the integral of log(1 + exp(x)): it has to cancel


@dataclass(frozen=True)
class _Term:
    """poly(b) exp(rate b) function(x)**count, with x linear in b; `function` may be None."""

    poly: Expr
    rate: Expr
    function: type | None
    form: Linear
    count: int


@rule("antiderivative")
def antiderivative(node: Expectation) -> Rewrite | None:
    if len(node.effects) > 1 or isinstance(law := node.laws[0], Normal) or law.pdf is None:
        return None
    b, exists = node.effects[0], surely_exists(node)
    if any(factor.is_Pow and not whole_power(factor)[1] > 1 for factor in split_product(law.pdf, [b])[1]):
        return None  # no piece could be integrated against a quotient or a root
    conditions: list[Condition] = []
    pieces = _pieces(node.integrand * law.pdf, b, *law.support, conditions)
    if pieces is None:
        return None
    values = []
    for piece, low, high in pieces:
        if (terms := in_partial_fractions(piece, [b])) is None:
            return None
        primitives = []
        for product, weight in terms.items():
            if not (term := _read(product, b)) or (primitive := _primitive(term, b)) is None:
                return None
            primitives.append(weight * primitive)
            for end in (low, high):
                if end.is_infinite and not exists:
                    decay = sympy.sign(end) * term.rate < 0
                    conditions.append(Condition(decay, "a term does not decay in the tail", existence=False))
        whole = Add(*primitives)
        if not all(is_zero(whole.diff(part)) for part in whole.atoms(_DILOGARITHM)):
            return None
        whole = whole.xreplace(dict.fromkeys(whole.atoms(_DILOGARITHM), S.Zero))
        for sign, end in ((1, high), (-1, low)):
            at_end = _finite_part(whole, b, end) if end.is_infinite else substitute(whole, {b.name: end})
            if at_end is None:
                return None
            values.append(sign * at_end)
    return Rewrite(_by_cases(Add(*values)), "integrating against the density", tuple(conditions))


def _by_cases(value: Expr) -> Expr:
    """The value in cases by where one kink lies in the support, which is shorter than with Max and Min."""
    kinks = sorted(value.atoms(Max, Min), key=size)
    if not 0 < len(kinks) <= 2 or not kinks[-1].has(kinks[0]):
        return value
    decider, above, below = split_at(kinks[0], value)
    return sympy.piecewise_fold(sympy.Piecewise((_by_cases(above), decider > 0), (_by_cases(below), True)))


def _pieces(
    expr: Expr, b: Expr, low: Expr, high: Expr, conditions: list[Condition]
) -> list[tuple[Expr, Expr, Expr]] | None:
    """The smooth pieces of the expression between `low` and `high`, with their ends."""
    done, todo = [], [(expr, low, high)]
    while todo:
        piece, low, high = todo.pop()
        if piece == 0 or low == high:
            continue
        if (kink := innermost_kink(piece, [b], is_factor=False)) is None:
            done.append((piece, low, high))
            continue
        decider, above, below = split_at(kink, piece)
        if not (form := linear(decider, [b])) or len(done + todo) > _MAX_PIECES:
            return None
        conditions.append(varies(form.slope))
        cut, up = apply(Max, low, apply(Min, high, -form.intercept / form.slope)), _rises(form.slope)
        todo += [(up * below + (1 - up) * above, low, cut), (up * above + (1 - up) * below, cut, high)]
    return done


def _rises(slope: Expr) -> Expr:
    """1 for a positive slope and 0 for a negative one. A zero slope is divided by elsewhere."""
    return S.One if slope.is_nonnegative else S.Zero if slope.is_nonpositive else Heaviside(slope)


def _read(product: Expr, b: Expr) -> _Term | None:
    exponent, factors = merge_exponentials(Mul.make_args(product))
    plain, special = sympy.sift(factors, lambda factor: polynomial(factor, [b]) is not None, binary=True)
    if not (growth := linear(exponent, [b])) or len(special) > 1:
        return None
    term = _Term(Mul(*plain), growth.slope, None, growth, 1)
    if not special:
        return term
    base, count = whole_power(special[0])
    if not isinstance(base, Phi | phi | expit | sin | cos | atan) or not (form := linear(base.args[0], [b])):
        return None
    return replace(term, function=base.func, form=form, count=count)


def _primitive(term: _Term, b: Expr) -> Expr | None:
    """An antiderivative in b."""
    x, slope = term.form.at([b]), term.form.slope
    if term.function is None:
        return _poly_exp(term.poly, term.rate, b) * exp(term.rate * b)
    plain = term.rate == 0 and not depends(term.poly, [b])
    if term.function is expit and term.rate == 0 and (line := linear(term.poly, [b])):
        # expit**(k + 1) is expit**k less a k-th of its slope; by parts, a linear factor comes along.
        lower = [expit(x) ** k / k for k in range(1, term.count + 1)]
        once = [log(1 + exp(x)) - Add(*lower[:k]) for k in range(term.count)]
        twice = _DILOGARITHM(x) - Add(*(part / k for k, part in enumerate(once[:-1], 1)))
        return term.poly * once[-1] / slope - line.slope * twice / slope**2
    if term.count > 1:
        return None
    if term.function is atan and plain:
        return term.poly * (x * atan(x) - log(1 + x**2) / 2) / slope
    if term.function is phi:
        return _poly_density(term, b)
    if term.function is Phi:
        outer = _poly_exp(term.poly, term.rate, b)
        return outer * exp(term.rate * b) * Phi(x) - slope * _poly_density(replace(term, poly=outer), b)
    if term.function in (sin, cos):
        total, poly, sinusoid = S.Zero, term.poly, term.function(x)
        while poly != 0:
            sinusoid = sympy.expand_mul(
                (term.rate * sinusoid - sinusoid.diff(b)) / (term.rate**2 + slope**2), deep=False
            )
            total, poly = total + poly * sinusoid, -poly.diff(b)
        return total * exp(term.rate * b)
    return None


def _poly_exp(poly: Expr, rate: Expr, b: Expr) -> Expr:
    """The polynomial q for which q exp(rate b) has the derivative poly exp(rate b)."""
    coefficients = polynomial(poly, [b], 100) or {}
    if rate == 0:
        return Add(*(c * b ** (n + 1) / (n + 1) for (n,), c in coefficients.items()))
    return Add(
        *(
            c * sympy.ff(n, k) * b ** (n - k) / (rate * (-rate) ** k)
            for (n,), c in coefficients.items()
            for k in range(n + 1)
        )
    )


def _poly_density(term: _Term, b: Expr) -> Expr:
    """An antiderivative of poly exp(rate b) phi(x): complete the square, then reduce powers by parts."""
    slope, shift, z = term.form.slope, term.rate / term.form.slope, Dummy(real=True)
    coefficients = (
        polynomial(term.poly.xreplace({b: (z + shift - term.form.intercept) / slope}), [z], 100) or {}
    )
    partial = [Phi(z), -phi(z)]
    for n in range(2, max((n for (n,) in coefficients), default=0) + 1):
        partial.append(-(z ** (n - 1)) * phi(z) + (n - 1) * partial[n - 2])
    total = Add(*(c * partial[n] for (n,), c in coefficients.items())).xreplace(
        {z: term.form.at([b]) - shift}
    )
    return exponential(shift**2 / 2 - shift * term.form.intercept) * total / slope


def _finite_part(primitive: Expr, b: Expr, end: Expr) -> Expr | None:
    """The constant term at an infinite end. The integral exists, so what grows there cancels in the sum."""
    limits = {}
    for part in primitive.atoms(Phi, phi, expit, log, sin, cos, atan):
        if not depends(part, [b]):
            continue
        argument = softplus_argument(part) if isinstance(part, log) else part.args[0]
        if argument is None or isinstance(part, atan) or not (form := linear(argument, [b])):
            return None
        rises = _rises(form.slope * sympy.sign(end))
        limits[part] = (
            rises * argument if isinstance(part, log) else rises * int(isinstance(part, Phi | expit))
        )
    rest = primitive.xreplace(limits)
    return rest.xreplace({part: S.Zero for part in rest.atoms(exp) if depends(part, [b])}).xreplace(
        {b: S.Zero}
    )


@rule("antiderivative")
def power_of_line(node: Expectation) -> Rewrite | None:
    """A polynomial times a power or the logarithm of x = c + d b, on a bounded support with x > 0."""
    law, b = node.laws[0], node.effects[0]
    if len(node.effects) > 1 or law.pdf is None or not all(end.is_finite for end in law.support):
        return None
    factors = Mul.make_args(node.integrand * law.pdf)
    plain, special = sympy.sift(factors, lambda factor: polynomial(factor, [b]) is not None, binary=True)
    if len(special) != 1 or not (special[0].is_Pow or isinstance(special[0], log)):
        return None
    x, r = special[0].args if special[0].is_Pow else (special[0].args[0], None)
    if not (form := linear(x, [b])) or (r is not None and depends(r, [b])):
        return None
    z = Dummy(positive=True)
    if (
        coefficients := polynomial(Mul(*plain).xreplace({b: (z - form.intercept) / form.slope}), [z])
    ) is None:
        return None
    ends = [sympy.expand_mul(form.at([end])) for end in law.support]
    low, high = (Add(*(c * _power_primitive(end, n, r) for (n,), c in coefficients.items())) for end in ends)
    # A positive power, or a logarithm, may reach zero at an end.
    integrable = (r + 1).is_positive if r is not None else True
    holds = sympy.And(*(end >= 0 if integrable else end > 0 for end in ends))
    condition = Condition(holds, "the argument is not positive throughout", existence=False)
    return Rewrite((high - low) / form.slope, "integrating against the density", (condition,))


def _power_primitive(z: Expr, n: int, r: Expr | None) -> Expr:
    """An antiderivative of z**(n + r), or without r of z**n log(z)."""
    if r is None:
        return S.Zero if z == 0 else z ** (n + 1) * (log(z) - S.One / (n + 1)) / (n + 1)
    return log(z) if n + r == -1 else power(z, n + r + 1) / (n + r + 1)
