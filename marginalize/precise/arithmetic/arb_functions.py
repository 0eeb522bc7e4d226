"""The functions that Arb lacks, from those that it has. Arguments and results are its balls."""

from typing import Any, TypeAlias

from marginalize.extras import require
from marginalize.precise.arithmetic.balls import Imprecise, NoProof

Arb: TypeAlias = Any


def normal_cdf(x: Arb) -> Arb:
    return (-x * type(x)(2).rsqrt()).erfc() / 2


def log_normal_cdf(x: Arb) -> Arb:
    return (-normal_cdf(-x)).log1p() if x > 0 else normal_cdf(x).log()


def hazard(x: Arb) -> Arb:
    return (-x * x / 2).exp() * (2 * x.pi()).rsqrt() / normal_cdf(x)


def expit(x: Arb) -> Arb:
    return 1 - expit(-x) if x > 0 else (small := x.exp()) / (1 + small)


def softplus(x: Arb) -> Arb:
    return x + softplus(-x) if x > 0 else x.exp().log1p()


def exp_slope(p: Arb, q: Arb) -> Arb:
    if (gap := p - q) > 0:
        q, gap = p, -gap
    return q.exp() * (gap.expm1() / gap if gap < -1e-3 else gap.hypgeom_1f1(1, 2))


def acot(x: Arb) -> Arb:
    return (1 / x).atan() if x > 1 else x.pi() / 2 - x.atan()


def binomial(n: Arb, k: Arb) -> Arb:
    if k.is_integer():
        return (n - k + 1).rising(k) * (k + 1).rgamma() if k >= 0 else 0 * k
    return (n + 1).gamma() * (k + 1).rgamma() * (n - k + 1).rgamma()


def polygamma(order: Arb, x: Arb) -> Arb:
    if not (order.is_integer() and order >= 0):
        raise NoProof("the order of polygamma must be a whole number")
    acb = require("flint").acb
    return acb(x).polygamma(acb(order)).real


def hypergeometric(count: Any, *args: Any) -> Arb:
    """2F1 takes a limit where parameters differ by whole numbers, so rational arguments arrive exact."""
    arb, upper = require("flint").arb, int(count.p)
    above, below, z = [*map(arb, args[:upper])], [*map(arb, args[upper:-1])], arb(args[-1])
    if (len(above), len(below)) != (2, 1):
        return z.hypgeom(above, below)
    a, b, c, _ = args
    gaps = {"ab": arb(a - b), "ac": arb(a - c), "bc": arb(b - c), "abc": arb(a + b - c)}
    if any(gap.contains_integer() and not gap.is_integer() for gap in gaps.values()):
        raise Imprecise
    return z.hypgeom_2f1(*above, *below, **{name: gap.is_integer() for name, gap in gaps.items()})


def quantile_of_logit(x: Arb) -> Arb:
    return -quantile_of_logit(-x) if x > 0 else -type(x)(2).sqrt() * (2 * expit(x)).erfcinv()
