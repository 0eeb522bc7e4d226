"""Each law of an effect b, written in two ways, with its tails as the textbooks give them."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class Effect:
    law: str  # the call that makes it
    other: str  # the call for another law,
    term: str = "b"  # under which this has the first one
    rate: float = inf  # E exp(k b) is finite for positive k below this
    order: float = inf  # E|b|**k is finite for k below this
    sd: float | None = None  # of a normal law


def number(rng, low, high):
    return round(rng.uniform(low, high), 2)


def normal(rng, s):
    shift = number(rng, -2, 2)
    other, term = rng.choice(
        [
            (f"var={s * s:.4f}", "b"),
            ("sd=1", f"{s}*b"),
            (f"mean={shift}, sd={s}", f"(b - {shift})"),
        ]
    )
    return Effect(f"Normal('b', sd={s})", f"Normal('b', {other})", term, sd=s)


def scaled(rng, name, s, shape="", **tails):
    shift = number(rng, -2, 2)
    other, term = rng.choice([("scale=1", f"{s}*b"), (f"loc={shift}, scale={s}", f"(b - {shift})")])
    return Effect(f"{name}('b', {shape}scale={s})", f"{name}('b', {shape}{other})", term, **tails)


def student(rng, s):
    df = rng.choice([2, 3, 4, 5, 7.5, 10, 30])
    return scaled(rng, "StudentT", s, f"df={df}, ", rate=0, order=df)


def laplace(rng, s):
    return scaled(rng, "Laplace", s := round(s / 2, 2), rate=1 / s)


def logistic(rng, s):
    return scaled(rng, "Logistic", s := round(s / 2, 2), rate=1 / s)


def cauchy(rng, s):
    return Effect(f"Cauchy('b', scale={s})", f"StudentT('b', df=1, scale={s})", rate=0, order=1)


def skew_normal(rng, s):
    return scaled(rng, "SkewNormal", s, f"shape={number(rng, -4, 4)}, ")


def bridge(rng, s):
    law = f"Bridge('b', phi={(phi := number(rng, 0.3, 0.9))})"
    return Effect(law, law, "(-b)", rate=phi)


def log_gamma(rng, s):
    k = number(rng, 0.5, 6)
    return Effect(f"LogGamma('b', shape={k}, scale='1/{k}')", f"Gamma('b', mean=1, var='1/{k}')", "log(b)")


def stable(rng, s):
    law = f"LogPositiveStable('b', alpha={(alpha := number(rng, 0.3, 0.9))})"
    return Effect(law, law, rate=alpha)


def mixture(rng, s):
    w, m, t = number(rng, 0.1, 0.9), number(rng, 0.5, 2), number(rng, 0.2, 1)
    return Effect(
        f"NormalMixture('b', weights=[{w}, {1 - w:.2f}], means=[0, {m}], sds=[{s}, {t}])",
        f"NormalMixture('b', weights=[{1 - w:.2f}, {w}], means=[0, {-m}], sds=[{t}, {s}])",
        f"(b + {m})",
    )


def discrete(rng, s):
    w = number(rng, 0.1, 0.4)
    probs = f"probs=[{w}, 0.5, {0.5 - w:.2f}]"
    return Effect(
        f"Discrete('b', points=[0, {s}, {3 * s:.2f}], {probs})",
        f"Discrete('b', points=[0, 1, 3], {probs})",
        f"{s}*b",
    )


def uniform(rng, s):
    return Effect(f"Uniform('b', low=0, high={2 * s})", "Uniform('b', low=-1, high=1)", f"{s}*(1 + b)")


def gamma(rng, s):
    k, s = number(rng, 0.5, 5), round(s / 3, 2)
    other = f"Gamma('b', mean='{k}*{s}', var='{k}*{s}^2')"
    return Effect(f"Gamma('b', shape={k}, scale={s})", other, rate=1 / s)


def inverse_gaussian(rng, s):
    shape = number(rng, 1, 8)
    other = f"InverseGaussian('b', mean=1, shape='{shape}/{s}')"
    # At the rate itself this law's transform is still finite.
    rate = shape / (2 * s * s) * (1 + 1e-9)
    return Effect(f"InverseGaussian('b', mean={s}, shape={shape})", other, f"{s}*b", rate=rate)


def beta(rng, s):
    p, q = number(rng, 0.5, 5), number(rng, 0.5, 5)
    return Effect(f"Beta('b', a={p}, b={q})", f"Beta('b', a={q}, b={p})", "(1 - b)")


def density(rng, s):
    own = f"Density('b', pdf='3*(1 - (b/{s})^2)/(4*{s})', support=({-s}, {s}))"
    return Effect(own, "Beta('b', a=2, b=2)", f"{s}*(2*b - 1)")


POSITIVE = [discrete, uniform, gamma, inverse_gaussian, beta]
OTHERS = [student, laplace, logistic, cauchy, skew_normal, bridge, log_gamma, stable, mixture, density]
LOG_CONCAVE = ("Normal(", "Logistic(", "LogGamma(", "SkewNormal(")


def draw(rng, positive):
    """Half of the laws are normal, unless the predictor must stay positive."""
    kind = rng.choice(POSITIVE if positive else rng.choice([[normal], POSITIVE + OTHERS]))
    return kind(rng, number(rng, 0.2, 2.5))
