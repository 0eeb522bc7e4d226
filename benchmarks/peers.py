"""What a user would write instead, for E h(m + s Z) with Z standard normal."""

import math

import mpmath
import numpy as np
import sympy
from flint import acb, arb, ctx
from scipy import integrate, special

import marginalize as mg
from marginalize.symbolic.nodes.binding import outermost

_IN_MPMATH = {
    "logit": lambda eta: 1 / (1 + mpmath.exp(-eta)),
    "cloglog": lambda eta: -mpmath.expm1(-mpmath.exp(min(eta, 9))),  # 1 to 3,500 digits from there on
    "cauchit": lambda eta: 0.5 + mpmath.atan(eta) / mpmath.pi,
}
_IN_ARB = {"logit": lambda eta: 1 / (1 + (-eta).exp()), "cloglog": lambda eta: 1 - (-eta.exp()).exp()}
_IN_NUMPY = {"logit": special.expit, "cloglog": lambda eta: -np.expm1(-np.exp(eta))}
# Monahan and Stefanski (1992): the weight and the scale of each normal distribution function.
_MIXTURE = [
    (0.003246343272134, 1.365340806296348),
    (0.051517477033972, 1.059523971016916),
    (0.195077912673858, 0.830791313765644),
    (0.315569823632818, 0.650732166639391),
    (0.274149576158423, 0.508135425366489),
    (0.131076880695470, 0.396313345166341),
    (0.027912418727972, 0.308904252267995),
    (0.001449567805354, 0.238212616409306),
]


def mpmath_quad(link, digits, m, s):
    with mpmath.workdps(digits):
        h, m, s = _IN_MPMATH[link], mpmath.mpf(m), mpmath.mpf(s)
        total = mpmath.quad(lambda z: h(m + s * z) * mpmath.exp(-z * z / 2), [-mpmath.inf, 0, mpmath.inf])
        return total / mpmath.sqrt(2 * mpmath.pi)


def arb_integral(link, digits, m, s):
    """The tails are cut where the density has fallen below the last digit, and are not bounded."""
    with ctx.workdps(digits + 3):
        h, m, s, reach = _IN_ARB[link], arb(m), arb(s), math.sqrt(2 * math.log(10) * (digits + 3))
        total = acb.integral(lambda z, _: h(m + s * z) * (-z * z / 2).exp(), -reach, reach).real
        return (total / (2 * arb.pi()).sqrt()).mid().str(digits + 3, radius=False)


def scipy_quad(link):
    def one(m, s):
        return integrate.quad(lambda z: _IN_NUMPY[link](m + s * z) * math.exp(-z * z / 2), -12, 12)[0]

    return lambda at: np.vectorize(one)(at["m"], at["s"]) / math.sqrt(2 * math.pi)


def gauss_hermite(link, count):
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    weights /= weights.sum()
    return lambda at: _IN_NUMPY[link](at["m"][:, None] + np.multiply.outer(at["s"], nodes)) @ weights


def probit_mixture(at):
    return sum(p * special.ndtr(at["m"] * (c / np.sqrt(1 + (c * at["s"]) ** 2))) for p, c in _MIXTURE)


def probit_formula(at):
    return special.ndtr(at["m"] / np.sqrt(1 + at["s"] ** 2))


_NODES = 100
_HERMITE = np.polynomial.hermite_e.hermegauss(_NODES)
_FUNCTIONS = {
    "expit": special.expit,
    "Phi": special.ndtr,
    "phi": lambda z: np.exp(-z * z / 2) / math.sqrt(2 * math.pi),
    "OwenT": special.owens_t,
    "qnorm": special.ndtri,
    # SciPy has no negative shapes, and a positive one takes as long.
    "uppergamma": lambda a, x: special.gammaincc(abs(a), x) * special.gamma(abs(a)),
    "E1": special.exp1,
}


def gauss_rule(expr):
    """The formula in plain NumPy, with a 100-node Gauss rule for each effect. Only its time is of use."""
    nodes = {node: sympy.Dummy() for node in outermost(expr, mg.Expectation)}
    names, rules = sorted(expr.free_symbols, key=str), list(map(_expectation, nodes))
    formula = sympy.lambdify([*names, *nodes.values()], expr.xreplace(nodes), [_FUNCTIONS, "scipy"], cse=True)
    return np.errstate(all="ignore")(
        lambda at: formula(*(at[s.name] for s in names), *(rule(at) for rule in rules))
    )


def _expectation(node):
    paths, laws = {}, []
    for law in node.laws:
        own, standard = law.standard()
        paths.update({effect: own[effect.name] for effect in law.effects} if own else {})
        laws += standard
    integrand, rules = gauss_rule(node.integrand.xreplace(paths)), [_rule(law) for law in laws]

    def value(at):
        at, weights = {name: np.expand_dims(x, tuple(range(-len(laws), 0))) for name, x in at.items()}, []
        for axis, (name, x, density, lengths) in enumerate(rules):
            at[name] = x.reshape(-1, *(1,) * (len(laws) - 1 - axis))
            weights.append(density(at) * lengths.reshape(at[name].shape))
        total = integrand(at)
        for own in reversed(weights):
            total = total @ own.ravel() if own.size == _NODES else np.einsum("...n,...n", total, own)
        return total

    return value


def _rule(law):
    """The name, nodes, density and weights: Hermite's for a normal law, and else Legendre's, mapped."""
    name, (low, high) = law.effects[0].name, map(float, law.support)
    if isinstance(law, mg.Normal):
        x, weights = _HERMITE
        return name, x, lambda at: 1, weights / weights.sum()
    u, weights = np.polynomial.legendre.leggauss(_NODES)
    if math.isinf(low):
        x, slope = u / (1 - u * u), (1 + u * u) / (1 - u * u) ** 2
    elif math.isinf(high):
        x, slope = low + (1 + u) / (1 - u), 2 / (1 - u) ** 2
    else:
        x, slope = low + (high - low) * (1 + u) / 2, (high - low) / 2
    return name, x, gauss_rule(law.pdf), weights * slope


def log_likelihood(x, y, a):
    """Of a logit model with a random intercept, for clusters of one size."""
    nodes, weights = _HERMITE
    rows = special.log_expit((2 * y - 1)[..., None] * (a + 0.45 * x[..., None] + 1.5 * nodes))
    return np.log(np.exp(rows.sum(1)) @ (weights / weights.sum())).sum()
