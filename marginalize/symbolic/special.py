"""Arbitrary-precision values of the special functions, in a context private to the thread.

Each function takes real numbers as exact and returns its value to the context's precision, as relative
accuracy however small the value is.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from mpmath import MPContext

from marginalize.errors import AccuracyError, UndefinedError

_local = threading.local()

_GUARD = 20  # bits, for the rounding of a few operations or of a series of up to 2**16 terms
_MAX_EXPONENT_BITS = 2**15  # exp(-x) takes as many bits of log(2) as x has before the point
_MAX_CANCELLATION = 8  # in units of the precision: arguments of p bits cancel by about p bits at most


@contextmanager
def context(bits: int) -> Iterator[MPContext]:
    """This thread's own mpmath context, at `bits` of precision for the length of the block."""
    if not hasattr(_local, "ctx"):
        _local.ctx = MPContext()
    with _local.ctx.workprec(bits):
        yield _local.ctx


def normal_cdf(ctx: MPContext, z: Any) -> Any:
    """Phi(z). Far out, Phi(-z) = phi(z)/z (1 - 1/z**2 + 3/z**4 - ...), within its first omitted term."""
    z = ctx.convert(z)
    far = _is_far(ctx, z)
    if far and z > 0:
        return ctx.one
    if ctx.isinf(z):
        return ctx.zero
    with ctx.extraprec(_GUARD):
        if far:
            value = normal_pdf(ctx, z) / -z * _tail_series(ctx, 2 / z**2, ctx.zero)
        else:
            value = ctx.erfc(-z / ctx.sqrt(2)) / 2
    return +value


def normal_pdf(ctx: MPContext, z: Any) -> Any:
    with ctx.extraprec(_GUARD):
        value = _decay(ctx, ctx.ldexp(ctx.fmul(z, z, exact=True), -1)) / ctx.sqrt(2 * ctx.pi)
    return +value


def expit(ctx: MPContext, z: Any) -> Any:
    if z > ctx.prec:
        return ctx.one
    if z < -ctx.prec:
        return _decay(ctx, ctx.fneg(z, exact=True))
    return 1 / (1 + ctx.exp(ctx.fneg(z, exact=True)))


def normal_quantile(ctx: MPContext, p: Any) -> Any:
    """In a tail, by Newton's method on log Phi, which is concave: from the left it rises to the root."""
    if not 0 < p < 1:
        raise UndefinedError("qnorm needs a probability strictly between 0 and 1")
    tail = min(p, ctx.fsub(1, p, exact=True))
    with ctx.extraprec(_GUARD):
        if tail > 0.1:
            value = ctx.sqrt(2) * ctx.erfinv(2 * ctx.fsub(p, 0.5, exact=True))
        else:
            level = ctx.log(tail)
            z, step = -ctx.sqrt(-2 * level), ctx.inf
            while step > abs(z) * ctx.ldexp(1, _GUARD // 2 - ctx.prec):
                chance = normal_cdf(ctx, z)
                z += (step := (level - ctx.log(chance)) * chance / normal_pdf(ctx, z))
            value = z if p < 0.5 else -z
    return +value


def gamma_cdf(ctx: MPContext, x: Any, shape: Any) -> Any:
    return ctx.gammainc(shape, 0, x, regularized=True) if x > 0 else ctx.zero


def beta_cdf(ctx: MPContext, x: Any, a: Any, b: Any) -> Any:
    return ctx.betainc(a, b, 0, x, regularized=True) if 0 < x < 1 else ctx.mpf(x >= 1)


def t_cdf(ctx: MPContext, x: Any, df: Any) -> Any:
    with ctx.extraprec(_GUARD + ctx.prec):  # df/(df + x**2) is near 1 for a small x
        tail = beta_cdf(ctx, df / (df + x * x), df / 2, ctx.mpf(0.5)) / 2
    return +tail if x < 0 else 1 - tail


def upper_gamma(ctx: MPContext, a: Any, x: Any) -> Any:
    return ctx.gammainc(a, x)


def exponential_integral(ctx: MPContext, x: Any) -> Any:
    return ctx.e1(x)


def owen_t(ctx: MPContext, h: Any, a: Any) -> Any:
    """Owen's T(h, a), which is even in h and odd in a."""
    h, a = ctx.convert(h), ctx.convert(a)
    if not a or ctx.isinf(h):
        return ctx.zero
    with ctx.extraprec(_GUARD + _square_bits(ctx, h)):
        value = ctx.sign(a) * _owen(ctx, abs(h), abs(h * a)) if h else ctx.atan(a) / (2 * ctx.pi)
    return +value


def bivariate_cdf(ctx: MPContext, h: Any, k: Any, rho: Any) -> Any:
    """P(X < h, Y < k) for standard normal X and Y with correlation rho.

    The ray from the origin through the corner cuts the quadrant into two wedges. With h and k negative
    their masses add, so nothing cancels in the joint tail. A positive argument gives a wedge to subtract.
    """
    low, high = sorted(map(ctx.convert, (h, k)))
    rho = ctx.convert(rho)
    if not -1 <= rho <= 1:
        raise UndefinedError("the correlation in Phi2 is outside [-1, 1]")
    # Under the last test P(Y > high) is below the last place of P(X < low).
    if rho == 1 or ctx.isinf(low) or (high > -2 * low and high > 0 and _is_far(ctx, high / 2)):
        return normal_cdf(ctx, low)
    if rho == -1:
        return _normal_between(ctx, ctx.fneg(high, exact=True), low)
    if not low and not high:
        return ctx.acos(ctx.fneg(rho, exact=True)) / (2 * ctx.pi)

    def slants() -> list[Any]:
        spread = ctx.sqrt((1 - rho) * (1 + rho))
        return [(ctx.fmul(rho, x, exact=True) - y) / spread for x, y in ((low, high), (high, low))]

    def terms() -> list[Any]:
        wedges = [
            (-1 if x > 0 else 1) * _wedge(ctx, abs(x), z) for x, z in zip((low, high), slants(), strict=True)
        ]
        return [int(low > 0), *wedges]

    with ctx.extraprec(max(_square_bits(ctx, x) for x in (low, high, *slants()))):
        value = _cancelling_sum(ctx, terms)
    return +value


def _is_far(ctx: MPContext, z: Any) -> bool:
    """Whether exp(-z**2/2), the least term of `_tail_series`, is well below the last place: 1.4 > 2 log 2."""
    return z * z > 1.4 * (ctx.prec + 2 * _GUARD)


def _square_bits(ctx: MPContext, z: Any) -> int:
    """The bits that exp(-z**2/2) loses from z, up to where `_decay` refuses."""
    return int(min(2 * max(ctx.mag(z), 0), _MAX_EXPONENT_BITS))


def _decay(ctx: MPContext, x: Any) -> Any:
    """exp(-x), for x >= 0."""
    if _MAX_EXPONENT_BITS < ctx.mag(x) < ctx.inf:
        raise AccuracyError("a tail probability is too small to write down")
    return ctx.exp(ctx.fneg(x, exact=True))


def _cancelling_sum(ctx: MPContext, terms: Callable[[], Sequence[Any]], extra: int = 0) -> Any:
    """The sum of `terms()`, which are computed again at more bits until the cancellation is covered."""
    extra += 2 * _GUARD
    while extra <= _MAX_CANCELLATION * (ctx.prec + 2 * _GUARD):
        with ctx.extraprec(extra):
            parts = terms()
            total = ctx.fsum(parts)
        if total and max(map(ctx.mag, parts)) - ctx.mag(total) <= extra - _GUARD // 2:
            return +total
        extra *= 2
    raise AccuracyError("a normal probability cancels beyond the working precision")


def _normal_between(ctx: MPContext, low: Any, high: Any) -> Any:
    """P(low < X < high), for low <= -|high|; zero where the interval is empty."""
    if low >= high:
        return ctx.zero
    if low > -1:
        return _cancelling_sum(ctx, lambda: [ctx.erf(x / ctx.sqrt(2)) / 2 for x in (high, -low)])
    return _cancelling_sum(ctx, lambda: [normal_cdf(ctx, high), -normal_cdf(ctx, low)])


def _owen(ctx: MPContext, h: Any, z: Any) -> Any:
    """T(h, z/h), for h > 0 and z >= 0. The wedge is at most half of what it is taken from."""
    if _is_far(ctx, z):
        return normal_cdf(ctx, -h) / 2
    if z <= h:
        return _owen_series(ctx, h, z)
    # Owen's reflection in a = 1: T(h, a) + T(ah, 1/a) = (Phi(-h) + Phi(-ah))/2 - Phi(-h) Phi(-ah).
    near, far = normal_cdf(ctx, -h), normal_cdf(ctx, -z)
    return (near + far) / 2 - near * far - _owen_series(ctx, z, h)


def _owen_series(ctx: MPContext, h: Any, z: Any) -> Any:
    """T(h, z/h) for 0 <= z <= h, by a series of positive terms.

    With q = (h**2 + z**2)/2 and p = z**2/(2q) <= 1/2, T = h z exp(-q)/(4 pi q) times the sum over n of
    (2n)!!/(2n + 1)!! p**n (1 + q + ... + q**n/n!). A term is at most p + pq/n times the one before, which is
    3/4 from n = 2 z**2 on: what follows such a term is at most three times that term.
    """
    bits, q = ctx.prec + _GUARD, (h * h + z * z) / 2
    p, pq, settled = ctx.to_fixed(z * z / (2 * q), bits), ctx.to_fixed(z * z / 2, bits), int(2 * z * z)
    total = term = newest = 1 << bits
    for n in count(1):
        newest = (newest * pq >> bits) * 2 // (2 * n + 1)
        term = (term * p >> bits) * 2 * n // (2 * n + 1) + newest
        total += term
        if n > settled and term <= total >> bits:
            break
    return h * z * _decay(ctx, q) / (4 * ctx.pi * q) * ctx.ldexp(ctx.mpf(total), -bits)


def _wedge(ctx: MPContext, h: Any, z: Any) -> Any:
    """P(X > h, Y > X z/h) = Phi(-h)/2 - T(h, z/h), for independent standard normals and h >= 0.

    For z > 0 and q = (h**2 + z**2)/2, it is h exp(-q)/(4 pi q z) times the integral in `_tail_series`.
    """
    if not h:
        return ctx.mpf(z < 0) / 2
    if z <= 0:
        return normal_cdf(ctx, -h) / 2 + _owen(ctx, h, -z)
    if _is_far(ctx, z):
        q = (h * h + z * z) / 2
        return h * _decay(ctx, q) / (4 * ctx.pi * q * z) * _tail_series(ctx, 2 / z**2, 1 / q)
    if z <= h:
        loss = int(0.73 * z * z)  # the wedge is about exp(-z**2/2) of each term
        return _cancelling_sum(ctx, lambda: [normal_cdf(ctx, -h) / 2, -_owen_series(ctx, h, z)], loss)
    return _cancelling_sum(
        ctx, lambda: [_owen_series(ctx, z, h), -normal_cdf(ctx, -z) * ctx.erf(h / ctx.sqrt(2)) / 2]
    )


def _tail_series(ctx: MPContext, s: Any, r: Any) -> Any:
    """The integral over t > 0 of exp(-t) / (sqrt(1 + s t) (1 + r t)), for small s >= r >= 0.

    The factor beside exp(-t) is completely monotone, so the error of its Taylor series, integrated term by
    term, is at most the first term left out.
    """
    bits = ctx.prec + _GUARD
    s, r = ctx.to_fixed(s, bits), ctx.to_fixed(r, bits)
    total = term = root = 1 << bits
    for n in count(1):
        root = root * s * (2 * n - 1) >> bits + 1
        previous, term = term, (term * r * n >> bits) + root
        if not term >> _GUARD - 2:
            break
        if term >= previous:
            raise AccuracyError("the series for a normal tail does not reach the precision")
        total += -term if n % 2 else term
    return ctx.ldexp(ctx.mpf(total), -bits)
