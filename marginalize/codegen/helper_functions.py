"""Functions that the languages lack. Each becomes a function of its own in the generated file."""

import sympy
from sympy import Abs, Expr, Rational, S, Symbol, exp, log, pi, sqrt

from marginalize.codegen.quadrature_nodes import integral
from marginalize.codegen.routine import (
    Carried,
    Definitions,
    Guarded,
    Loop,
    Routine,
    Select,
    call,
    define,
    local,
    total,
)

_FAR = 40  # exp(-40) is below the rounding error of a double


def owen_t(h: Symbol, a: Symbol) -> Routine:
    """T(h, a) = exp(-h^2/2)/(2 pi) times the integral of exp(-(h sinh y)^2/2)/cosh y up to asinh a.

    The integrand is positive and falls from 1, so the accuracy is relative. It is cut off below exp(-40).
    """
    y, end = local("y"), local("end")
    reach = call("Min", sympy.asinh(call("Min", Abs(a), 9 / Abs(h))), _FAR)
    definitions: Definitions = {end: reach}
    area = integral(exp(-((h * sympy.sinh(y)) ** 2) / 2) / sympy.cosh(y), y, 0, end, 201, definitions)
    value = Select(a < 0, S.NegativeOne, S.One) * exp(-(h**2) / 2) * area / (2 * pi)
    return Routine(("h", "a"), value, definitions)


def bivariate_cdf(h: Symbol, k: Symbol, rho: Symbol) -> Routine:
    """Phi2 as its value at correlation 0, or at -1 if rho is negative, plus an integral of the density.

    With rho = tanh y, a = ((h + k)/2)^2 and b = ((h - k)/2)^2, that is the integral of
    exp(-(a + b + q(y))/2)/(2 pi cosh y), where q = a exp(-2y) + b exp(2y). Both parts are positive, so the
    accuracy is relative. The range is cut to where q is within 2*45 of its least value.
    """
    a, b, y, first, last, peak, level, low, high = sympy.symbols(
        "a b y first last peak level low high", cls=sympy.Dummy, real=True
    )

    def q(at: Expr) -> Expr:
        return a * exp(-2 * at) + b * exp(2 * at)

    tiny = Rational(1, 10**100)
    definitions: Definitions = {
        a: (h + k) ** 2 / 4 + tiny,
        b: (h - k) ** 2 / 4 + tiny,
        last: call("Max", call("Min", sympy.atanh(rho), _FAR), -_FAR),
        first: Select(rho < 0, last - _FAR, S.Zero),
        peak: call("Min", call("Max", log(a / b) / 4, first), last),
        level: q(peak) + 90,
        low: call("Max", first, log(a / level) / 2),
        high: call("Min", last, log(level / b) / 2),
    }
    area = integral(exp(-(a + b + q(y)) / 2) / sympy.cosh(y), y, low, high, 321, definitions) / (2 * pi)
    least = call("Phi", call("Min", h, k)) - call("Phi", -call("Max", h, k))
    start = Select(rho < 0, call("Max", least, 0), call("Phi", h) * call("Phi", k))
    value = start + Select(rho > -1, area, S.Zero)
    return Routine(("h", "k", "rho"), Guarded(value, Abs(rho) <= 1), definitions)


def log_normal_cdf(x: Symbol) -> Routine:
    """log Phi. Below -30 from the series for Mills' ratio, whose first omitted term is under 1e-19."""
    series = sum(sympy.factorial2(2 * n - 1) * (-1) ** n / x ** (2 * n) for n in range(1, 9))
    tail = -(x**2) / 2 - log(-sqrt(2 * pi) * x) + call("log1p", series)
    upper = call("log1p", -call("Phi", -x))
    return Routine(("x",), Select(x > 0, upper, Select(x > -30, log(call("Phi", x)), tail)))


def mills_ratio(x: Symbol) -> Routine:
    """Phi(-x)/phi(x) from 6 on, where 24 levels of Laplace's continued fraction are within one rounding."""
    k, below, found = local("k"), local("below"), local("below")
    loop = Loop(k, 24, (Carried(below, x, x + (24 - k) / below, found),))
    return Routine(("x",), Guarded(1 / found, x >= 6), loop.results)


def polygamma(n: Symbol, x: Symbol) -> Routine:
    """For x > 0 and n up to 10: 30 steps of the recurrence, then the Euler-Maclaurin series to 8 terms."""
    k, y, first, steps = local("k"), local("y"), local("total"), 30
    series = sum(
        sympy.bernoulli(2 * j) / sympy.factorial(2 * j) * call("tgamma", 2 * j + n) * y ** -(2 * j + n)
        for j in range(1, 9)
    )
    leading = Select(n > 0, call("tgamma", n) * y**-n, -log(y))
    near = call("tgamma", n + 1) * (first + y ** -(n + 1) / 2)
    value = -sympy.cos(pi * n) * (near + leading + series)
    loop = Loop(k, steps, (total(first, (x + k) ** -(n + 1)),))
    return Routine(("n", "x"), Guarded(value, x > 0, n <= 10), {y: x + steps, **loop.results})


def bessel_k(nu: Symbol, x: Symbol) -> Routine:
    """K(nu, x), for x > 0, as the integral of exp(nu y - x cosh y)/2 over the line.

    The exponent is concave, with its peak at asinh(nu/x). At a distance d above the peak it has fallen by at
    least r (cosh d - 1), with r = hypot(nu, x), and below it by at least (r - nu)(cosh d - 1).
    """
    order, r, peak = map(local, ("order", "r", "peak"))
    below, above = (call("acosh", 1 + 45 * spread) for spread in ((r + order) / x**2, 1 / r))
    definitions: Definitions = {order: Abs(nu), r: sqrt(nu**2 + x**2), peak: sympy.asinh(order / x)}
    value = sum(
        integral(exp(order * y - x * sympy.cosh(y)), y, low, high, 321, definitions)
        for y, low, high in ((local("y"), peak - below, peak), (local("y"), peak, peak + above))
    )
    return Routine(("nu", "x"), Guarded(value / 2, x > 0), definitions)


def normal_quantile(p: Symbol) -> Routine:
    """Newton's method on log Phi, which is concave, so it rises to the root from -sqrt(-2 log p)."""
    k, x, found, level, now = map(local, ("k", "x", "x", "level", "now"))
    step = x - (now - level) * sqrt(2 * pi) * exp(now + x**2 / 2)
    loop = Loop(k, 10, (Carried(x, -sqrt(-2 * level), step, found),))
    definitions: Definitions = {level: log(call("Min", p, 1 - p)), now: call("log_Phi", x), **loop.results}
    return Routine(("p",), Select(p > S.Half, -found, found), definitions)


def _gamma_area(a: Symbol, x: Symbol, upper: bool, scale: Expr, definitions: Definitions) -> Expr:
    """The integral of w**(a - 1) exp(-w - scale) above or below x.

    With w = m exp(t) about the peak m, the exponent is a t - m expm1(t), and is cut off 45 below its top.
    """
    m = define(definitions, "m", call("Max" if upper else "Min", a, x))
    edge, steep = define(definitions, "edge", log(x) - log(m)), 45 / Abs(a - m)
    left = -call("Min", steep, 45 / m + sqrt(90 / m), (45 + m) / Abs(a))
    right = call("Min", steep, call("acosh", 1 + 45 / m))
    low, high = (call("Max", left, edge), right) if upper else (left, call("Min", right, edge))
    area = sum(
        integral(exp(a * t - m * call("expm1", t)), t, start, end, 401, definitions)
        for t, start, end in ((local("t"), low, 0), (local("t"), 0, high))
    )
    return exp(a * log(m) - m - scale + call("log", area))


def upper_gamma(a: Symbol, x: Symbol) -> Routine:
    definitions: Definitions = {}
    return Routine(("a", "x"), Guarded(_gamma_area(a, x, True, S.Zero, definitions), x > 0), definitions)


def _gamma_tail(x: Symbol, a: Symbol, upper: bool) -> Routine:
    definitions: Definitions = {}
    inside = _gamma_area(a, x, upper, call("loggamma", a), definitions)
    return Routine(("x", "a"), Guarded(Select(x <= 0, int(upper), inside), a > 0), definitions)


def gamma_survival(x: Symbol, a: Symbol) -> Routine:
    return _gamma_tail(x, a, upper=True)


def gamma_cdf(x: Symbol, a: Symbol) -> Routine:
    return _gamma_tail(x, a, upper=False)
