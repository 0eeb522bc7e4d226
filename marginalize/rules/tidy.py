"""Shortens a result, with a few cheap rewritings whose cost is bounded. The shortest candidate wins."""

from collections import defaultdict
from functools import lru_cache
from itertools import combinations, permutations

import sympy
from sympy import Add, Basic, Expr, Mul, S, exp

from marginalize.rules.inverses import without_inverses
from marginalize.rules.terms import count_terms, merge_exponentials
from marginalize.symbolic.building import Held, exponential, power
from marginalize.symbolic.expectation import Expectation
from marginalize.symbolic.functions import Phi, expit

_MAX_TERMS = 400  # of a sum to collect
_MAX_RATIONAL_TERMS = 300  # of a rational function to bring over one denominator
_MAX_GENERATORS = 8


@lru_cache(maxsize=4096)
def size(expr: Basic) -> int:
    """Roughly the number of operations that a reader sees."""
    if not expr.args:
        return int(expr.is_Rational and not expr.is_Integer)
    inside = sum(map(size, expr.args))
    return inside + (len(expr.args) - 1 if expr.is_Add or expr.is_Mul else 1)


def tidy(expr: Expr) -> Expr:
    return _tidy(expr, {})


def _tidy(expr: Expr, done: dict[Expr, Expr]) -> Expr:
    if not expr.args or isinstance(expr, Expectation | Held | sympy.Piecewise) or not isinstance(expr, Expr):
        return expr
    if expr not in done:
        if _is_algebraic(expr):
            done[expr] = _algebraic(expr)
        elif expr.is_Add or expr.is_Mul:
            done[expr] = without_inverses(_collected(expr, done))
        else:
            done[expr] = without_inverses(_rebuilt(expr, [_tidy(arg, done) for arg in expr.args]))
    return done[expr]


def _rebuilt(expr: Expr, args: list[Expr]) -> Expr:
    if tuple(args) == expr.args:
        return expr
    return power(*args) if expr.is_Pow else _exp(*args) if isinstance(expr, exp) else expr.func(*args)


def _exp(exponent: Expr) -> Expr:
    """exp(exponent), with each term x log(a) as the power a**x."""
    powers, rest = [], []
    for term in Add.make_args(exponent):
        logs, others = sympy.sift(Mul.make_args(term), lambda f: f.has(sympy.log), binary=True)
        if len(logs) == 1 and isinstance(logs[0], sympy.log):
            powers.append(power(logs[0].args[0], Mul(*others)))
        else:
            rest.append(term)
    return Mul(*powers, exponential(Add(*rest)))


@lru_cache(maxsize=4096)
def _is_algebraic(expr: Expr) -> bool:
    if expr.is_Pow:
        return expr.exp.is_Rational and _is_algebraic(expr.base)
    if expr.is_Add or expr.is_Mul:
        return all(map(_is_algebraic, expr.args))
    return not expr.args or isinstance(expr, Held | sympy.Abs)


def _is_flat(expr: Expr) -> bool:
    """A sum of monomials, as a predictor or a variance is written."""
    return not any(
        factor.is_Add or (factor.is_Pow and (factor.base.is_Add or factor.exp.is_negative))
        for term in Add.make_args(expr)
        for factor in Mul.make_args(term)
    )


def _algebraic(expr: Expr) -> Expr:
    if _is_flat(expr) or not (expr.is_Add or expr.is_Mul or expr.is_Pow):
        return expr
    plain = Mul(*map(_cleared_root, Mul.make_args(_rebuilt(expr, [_algebraic(arg) for arg in expr.args]))))
    is_product_of_flat = not plain.is_Add and all(_is_flat(f.as_base_exp()[0]) for f in Mul.make_args(plain))
    return plain if is_product_of_flat else min([plain, *_rational_forms(plain)], key=size)


def _cleared_root(factor: Expr) -> Expr:
    """sqrt(1 + a/b) as sqrt(a + b)/sqrt(b), for a b that is not negative."""
    base, exponent = factor.as_base_exp()
    if exponent.is_Integer or not base.is_Add or _is_flat(base) or count_terms(base) > _MAX_RATIONAL_TERMS:
        return factor
    top, bottom = base.as_numer_denom()
    return power(_algebraic(top), exponent) * power(bottom, -exponent) if bottom.is_nonnegative else factor


def _rational_forms(expr: Expr) -> list[Expr]:
    """The expression over one denominator, factored, and multiplied out; none where that would be slow."""
    if count_terms(expr) > _MAX_RATIONAL_TERMS or size(expr) > _MAX_RATIONAL_TERMS:
        return []
    hidden: dict[Expr, Expr] = {}
    rational = _hide(expr, hidden)
    if len(rational.free_symbols) > _MAX_GENERATORS:
        return []
    shown = {dummy: part for part, dummy in hidden.items()}
    top, bottom = sympy.fraction(sympy.together(rational))
    if count_terms(top) > _MAX_RATIONAL_TERMS or count_terms(bottom) > _MAX_RATIONAL_TERMS:
        return []
    top = sympy.expand(top)
    forms = [sympy.factor(top) / sympy.factor(bottom), top / bottom, _horner_once(top) / bottom]
    return [form.xreplace(shown) for form in forms]


def _horner_once(poly: Expr) -> Expr:
    options = (sympy.collect(poly, free, sympy.factor_terms) for free in sorted(poly.free_symbols, key=str))
    return min([poly, *options], key=size)


def _hide(expr: Expr, hidden: dict[Expr, Expr]) -> Expr:
    """A rational function of symbols, with roots and functions behind new symbols."""
    if expr.is_Atom and (expr.is_Rational or expr.is_Symbol):
        return expr
    if expr.is_Add or expr.is_Mul:
        return expr.func(*(_hide(arg, hidden) for arg in expr.args))
    if expr.is_Pow and expr.exp.is_Rational and abs(expr.exp) < 50:
        whole = expr.exp.p // expr.exp.q
        root = _behind(expr.base ** (expr.exp - whole), hidden) if expr.exp.q > 1 else S.One
        return root * (_hide(expr.base, hidden) ** whole if whole else S.One)
    if isinstance(expr, exp):
        parts = (term.as_coeff_Mul() for term in Add.make_args(expr.args[0]))
        return Mul(
            *(
                _behind(exp(x), hidden) ** n
                if n.is_Integer and abs(n) < 50 and x != 1
                else _behind(exp(n * x), hidden)
                for n, x in parts
            )
        )
    return _behind(expr, hidden)


def _behind(part: Expr, hidden: dict[Expr, Expr]) -> Expr:
    return hidden.setdefault(part, sympy.Symbol(f"hidden {len(hidden)}"))


def _collected(expr: Expr, done: dict[Expr, Expr]) -> Expr:
    plain = _one_exponential(_rebuilt(expr, [_tidy(arg, done) for arg in expr.args]), done)
    has_sum = plain.is_Add or any(f.is_Add and not _is_algebraic(f) for f in Mul.make_args(plain))
    if not has_sum:
        return plain
    candidates = [plain]
    links = plain.atoms(Phi, expit) if not plain.has(Expectation) else set()
    paired = {
        f: 1 - f.func(-f.args[0])
        for f in links
        if f.args[0].could_extract_minus_sign() and f.func(-f.args[0]) in links
    }
    for source in [plain, plain.xreplace(paired)][: 1 + bool(paired)]:
        if (terms := _terms(source)) is not None:
            candidates.append(_grouped(terms, done))
    best = min(candidates[::-1], key=size)
    if any(
        f.exp.is_negative and f.base.is_Add and f.base.has(exp) for f in best.atoms(sympy.Pow)
    ) and not best.has(Expectation):
        shorter = [_one_exponential(form, done) for form in _rational_forms(best)]
        best = min([best, *(form for form in shorter if size(form) < 0.8 * size(best))], key=size)
    return best


def _one_exponential(product: Expr, done: dict[Expr, Expr]) -> Expr:
    if not product.is_Mul:
        return product
    exponent, rest = merge_exponentials(product.args)
    algebraic, special = sympy.sift(rest, _is_algebraic, binary=True)
    return Mul(_algebraic(Mul(*algebraic)), _exp(_tidy(exponent, done)), *special)


def _terms(expr: Expr) -> list[tuple[Expr, Expr]] | None:
    """(algebraic coefficient, product of functions) pairs, multiplying out only sums that hold functions."""
    if _is_algebraic(expr):
        return [(expr, S.One)]
    if not (expr.is_Add or expr.is_Mul):
        return [(S.One, expr)]
    total: list[tuple[Expr, Expr]] = [] if expr.is_Add else [(S.One, S.One)]
    for arg in expr.args:
        if (terms := _terms(arg)) is None:
            return None
        if (len(total) + len(terms) if expr.is_Add else len(total) * len(terms)) > _MAX_TERMS:
            return None
        total = total + terms if expr.is_Add else [(a * b, f * g) for a, f in total for b, g in terms]
    return total


def _grouped(terms: list[tuple[Expr, Expr]], done: dict[Expr, Expr]) -> Expr:
    """Collect like terms; then write c (exp(a) - exp(b)) as c exp(b) (exp(a - b) - 1), which does not cancel."""
    gathered = defaultdict(list)
    for coefficient, product in terms:
        exponent, rest = merge_exponentials(Mul.make_args(product))
        algebraic, special = sympy.sift(rest, _is_algebraic, binary=True)
        gathered[_tidy(exponent, done), Mul(*special)].append(Mul(coefficient, *algebraic))
    sums = {key: total for key, parts in gathered.items() if (total := _algebraic(Add(*parts))) != 0}
    result = []
    for first, second in combinations(list(sums) if len(sums) < 12 else (), 2):
        if (
            first in sums
            and second in sums
            and first[1] == second[1]
            and sums[first] in (sums[second], -sums[second])
        ):
            shared = Add(*(set(Add.make_args(first[0])) & set(Add.make_args(second[0]))))
            if (angle := first[0] - shared) == shared - second[0]:
                wave = sympy.cosh if sums[first] == sums.pop(second) else sympy.sinh
                result.append(Mul(2, sums.pop(first), first[1], _exp(shared), wave(angle)))
    pairs = [
        (size(gap), first, second, gap)
        for first, second in permutations(sums if len(sums) < 12 else (), 2)
        if first[1] == second[1] and sums[first] == -sums[second] and 0 not in (first[0], second[0])
        if not (gap := first[0] - second[0]).could_extract_minus_sign() and size(gap) < size(first[0])
    ]
    for _, first, second, gap in sorted(pairs, key=lambda pair: pair[0]):
        if first in sums and second in sums:
            result.append(Mul(sums.pop(first), first[1], exponential(second[0]), exponential(gap) - 1))
            del sums[second]
    result += [Mul(weight, _exp(exponent), special) for (exponent, special), weight in sums.items()]
    return _common_factor(Add(*result))


def _common_factor(total: Expr) -> Expr:
    if not total.is_Add:
        return total
    shared = set.intersection(*(set(Mul.make_args(term)) for term in total.args))
    factor = Mul(*(part for part in shared if not part.is_Rational))
    if factor == 1:
        return total
    if len(numbers := {abs(term.as_coeff_Mul()[0]) for term in total.args}) == 1:
        factor *= numbers.pop()
    return min(total, Mul(factor, Add(*(term / factor for term in total.args))), key=size)
