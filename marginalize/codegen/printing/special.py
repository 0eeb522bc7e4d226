"""Functions that a language may lack, written once in terms of those that it has."""

from collections.abc import Callable

import sympy
from sympy import Abs, Expr, Rational, S, Symbol, exp, log, pi, sqrt

from marginalize.codegen.printing.program import Guarded, Routine, Select, Total, call, local, tanh_sinh

_FAR = 40  # exp(-40) is below the rounding error of a double
_GAMMA_LIMIT = 171  # beyond it gamma overflows, and a ratio of gammas would pass for 0


def _log_gamma(x: Expr) -> Expr:
    return Guarded(call("lgamma", x), x > 0)


def _heaviside(x: Expr, at_zero: Expr = S.Half) -> Expr:
    return Select(x > 0, S.One, Select(x < 0, S.Zero, Guarded(at_zero, sympy.Eq(x, 0))))


# Short enough to be written out where they are used.
INLINE: dict[str, Callable[..., Expr]] = {
    "expit": lambda x: 1 / (1 + call("exp", -x)),
    "phi": lambda x: call("exp", -(x**2) / 2) / sqrt(2 * pi),
    "Phi": lambda x: call("erfc", -x / sqrt(2)) / 2,
    "erfc": lambda x: 2 * call("Phi", -sqrt(2) * x),
    "softplus": lambda x: call("Max", x, 0) + call("log1p", call("exp", -call("Abs", x))),
    "cot": lambda x: 1 / call("tan", x),
    "Heaviside": _heaviside,
    "sign": lambda x: 2 * _heaviside(x) - 1,
    "loggamma": _log_gamma,
    "gamma": lambda x: Guarded(call("tgamma", x), Abs(x) < _GAMMA_LIMIT),
    "factorial": lambda x: call("gamma", x + 1),
    "beta": lambda a, b=None: exp(_log_beta(a, a if b is None else b)),
    "binomial": lambda n, k: exp(-_log_beta(k + 1, n - k + 1)) / (n + 1),
}


def _log_beta(a: Expr, b: Expr) -> Expr:
    return call("loggamma", a) + call("loggamma", b) - call("loggamma", a + b)


def _owen_t(h: Symbol, a: Symbol) -> Routine:
    """T(h, a) = exp(-h^2/2)/(2 pi) times the integral of exp(-(h sinh y)^2/2)/cosh y up to asinh a.

    The integrand is positive and falls from 1, so the accuracy is relative. It is cut off below exp(-40).
    """
    y, end = local("y"), local("end")
    reach = call("Min", sympy.asinh(call("Min", Abs(a), 9 / Abs(h))), _FAR)
    integral = tanh_sinh(exp(-((h * sympy.sinh(y)) ** 2) / 2) / sympy.cosh(y), y, 0, end, 201)
    value = Select(a < 0, S.NegativeOne, S.One) * exp(-(h**2) / 2) * integral / (2 * pi)
    return Routine(("h", "a"), value, {end: reach})


def _bivariate_cdf(h: Symbol, k: Symbol, rho: Symbol) -> Routine:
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
    definitions = {
        a: (h + k) ** 2 / 4 + tiny,
        b: (h - k) ** 2 / 4 + tiny,
        last: call("Max", call("Min", sympy.atanh(rho), _FAR), -_FAR),
        first: Select(rho < 0, last - _FAR, S.Zero),
        peak: call("Min", call("Max", log(a / b) / 4, first), last),
        level: q(peak) + 90,
        low: call("Max", first, log(a / level) / 2),
        high: call("Min", last, log(level / b) / 2),
    }
    integral = tanh_sinh(exp(-(a + b + q(y)) / 2) / sympy.cosh(y), y, low, high, 321) / (2 * pi)
    least = call("Phi", call("Min", h, k)) - call("Phi", -call("Max", h, k))
    start = Select(rho < 0, call("Max", least, 0), call("Phi", h) * call("Phi", k))
    value = start + Select(rho > -1, integral, S.Zero)
    return Routine(("h", "k", "rho"), Guarded(value, Abs(rho) <= 1), definitions)


def _log_normal_cdf(x: Symbol) -> Routine:
    """log Phi. Below -30 from the series for Mills' ratio, whose first omitted term is under 1e-19."""
    series = sum(sympy.factorial2(2 * n - 1) * (-1) ** n / x ** (2 * n) for n in range(1, 9))
    tail = -(x**2) / 2 - log(-sqrt(2 * pi) * x) + call("log1p", series)
    upper = call("log1p", -call("Phi", -x))
    return Routine(("x",), Select(x > 0, upper, Select(x > -30, log(call("Phi", x)), tail)))


def _polygamma(n: Symbol, x: Symbol) -> Routine:
    """For x > 0 and n up to 10: 30 steps of the recurrence, then the Euler-Maclaurin series to 8 terms."""
    k, y, steps = local("k"), local("y"), 30
    series = sum(
        sympy.bernoulli(2 * j) / sympy.factorial(2 * j) * call("tgamma", 2 * j + n) * y ** -(2 * j + n)
        for j in range(1, 9)
    )
    leading = Select(n > 0, call("tgamma", n) * y**-n, -log(y))
    near = call("tgamma", n + 1) * (Total((x + k) ** -(n + 1), k, S(steps)) + y ** -(n + 1) / 2)
    value = -sympy.cos(pi * n) * (near + leading + series)
    return Routine(("n", "x"), Guarded(value, x > 0, n <= 10), {y: x + steps})


def _bessel_k(nu: Symbol, x: Symbol) -> Routine:
    """K(nu, x), for x > 0, as the integral of exp(nu y - x cosh y)/2 over the line.

    The exponent is concave, with its peak at asinh(nu/x). At a distance d above the peak it has fallen by at
    least r (cosh d - 1), with r = hypot(nu, x), and below it by at least (r - nu)(cosh d - 1).
    """
    y, order, r, peak = map(local, ("y", "order", "r", "peak"))
    term = exp(order * y - x * sympy.cosh(y))
    below, above = (call("acosh", 1 + 45 * spread) for spread in ((r + order) / x**2, 1 / r))
    value = tanh_sinh(term, y, peak - below, peak, 321) + tanh_sinh(term, y, peak, peak + above, 321)
    definitions = {order: Abs(nu), r: sqrt(nu**2 + x**2), peak: sympy.asinh(order / x)}
    return Routine(("nu", "x"), Guarded(value / 2, x > 0), definitions)


# Each becomes a function of its own in the generated file.
HELPERS: dict[str, Callable[..., Routine]] = {
    "OwenT": _owen_t,
    "Phi2": _bivariate_cdf,
    "log_Phi": _log_normal_cdf,
    "polygamma": _polygamma,
    "besselk": _bessel_k,
}
