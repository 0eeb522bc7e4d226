"""A random model: its family, link, effects and zero part, and the Python that states it in two ways."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from ordinary import laws
from ordinary.laws import number


@dataclass(frozen=True)
class Link:
    inverse: object  # in floats, to draw plausible data
    text: str  # the same, as a user's own link
    growth: object  # the power of the predictor that bounds the mean, or "exp", or "pole"


LINKS = {
    "identity": Link(lambda t: t, "eta", 1),
    "log": Link(math.exp, "exp(eta)", "exp"),
    "logit": Link(lambda t: 1 / (1 + math.exp(-t)), "exp(eta)/(1 + exp(eta))", 0),
    "probit": Link(NormalDist().cdf, "(1 + erf(eta/sqrt(2)))/2", 0),
    "cloglog": Link(lambda t: -math.expm1(-math.exp(t)), "1 - exp(-exp(eta))", 0),
    "loglog": Link(lambda t: math.exp(-math.exp(-t)), "exp(-exp(-eta))", 0),
    "cauchit": Link(lambda t: 0.5 + math.atan(t) / math.pi, "1/2 + atan(eta)/pi", 0),
    "softplus": Link(lambda t: math.log1p(math.exp(t)), "log(1 + exp(eta))", 1),
    "sqrt": Link(lambda t: t * t, "eta^2", 2),
    "inverse": Link(lambda t: 1 / t, "1/eta", "pole"),
    "1/mu^2": Link(lambda t: t**-0.5, "1/sqrt(eta)", "pole"),
}
UNIT = ["logit"] * 4 + ["probit"] * 2 + ["cloglog", "loglog", "cauchit"]
COUNT = ["log"] * 7 + ["softplus", "sqrt", "identity"]
# A family's kind of response, its links, and the power of the mean by which its variance grows.
FAMILIES = {
    "Gaussian({sd})": ("real", ["identity"] * 3 + ["log"], 0),
    "LogNormal({sd})": ("positive", ["identity"], 2),
    "Gamma({shape})": ("positive", ["log"] * 3 + ["inverse", "identity"], 2),
    "InverseGaussian({shape})": ("positive", ["log"] * 2 + ["inverse", "1/mu^2"], 3),
    "Tweedie({sd}, 1.5)": ("moments", ["log"], 1.5),
    "Custom('mu + {sd}*mu^2', range=(0, None))": ("moments", ["log"], 2),
    "Beta({shape})": ("share", UNIT, 0),
    "Bernoulli()": ("trials", UNIT, 0),
    "Binomial({n})": ("trials", UNIT, 0),
    "BetaBinomial({n}, {shape})": ("trials", UNIT, 0),
    "Ordinal({cuts})": ("ordinal", UNIT, 0),
    "Poisson()": ("count", COUNT, 1),
    "NegativeBinomial({shape})": ("count", COUNT, 2),
    "LinearNegativeBinomial({sd})": ("count", COUNT, 1),
    "TruncatedPoisson()": ("count", COUNT, 1),
    "TruncatedNegativeBinomial({shape})": ("count", COUNT, 2),
    "TruncatedLinearNegativeBinomial({sd})": ("count", COUNT, 1),
}
_COMMONEST = ["Bernoulli()", "Binomial({n})", "Poisson()"]


class Model:
    """The predictor is a + c*x + b, and perhaps a normal slope u*x or a normal inner factor r."""

    def __init__(self, rng):
        self.rng, pattern = rng, rng.choice([*FAMILIES, *_COMMONEST])
        self.name = pattern.split("(")[0]
        self.kind, links, self.power = FAMILIES[pattern]
        self.link = rng.choice(links)
        self.n = rng.choice([2, 5, 10, 20, 50, 200, 1000, 10_000]) if "{n}" in pattern else 1
        self.cuts = [k / 10 for k in sorted(rng.sample(range(-25, 26), rng.randint(2, 6)))]
        sd, shape = number(rng, 0.2, 2), number(rng, 0.5, 12)
        self.family = pattern.format(sd=sd, shape=shape, n=self.n, cuts=self.cuts)
        self.growth = "exp" if self.name == "LogNormal" else LINKS[self.link].growth
        self.is_linear = self.name == "Gaussian" and self.link == "identity"
        # These links need a positive predictor. A few models with a pole lack one, and so have no mean.
        bounded_below = self.link == "identity" and self.kind != "real" and self.name != "LogNormal"
        self.has_pole = self.link == "inverse" and rng.random() < 0.25
        positive = (bounded_below or self.growth == "pole") and not self.has_pole
        self.effect = laws.normal(rng, 1.0) if self.has_pole else laws.draw(rng, positive)
        self.a, self.c = self._intercept(), rng.choice([-1, 1]) * number(rng, 0.05, 0.8)
        self.extra = None if positive else rng.choice([None] * 6 + ["slope", "factor"])
        self.extra_sd, self.corr = number(rng, 0.1, 0.8), number(rng, -0.7, 0.7)
        may_be_zero = self.kind in ("count", "positive", "share") or self.n > 1
        self.zero = rng.choice([None] * 6 + ["fixed", "fixed", "shared", "own"]) if may_be_zero else None
        self.zero_at, self.zero_sd = number(rng, -2.5, 0.5), number(rng, 0.3, 1.5)
        self.is_zero_correlated = self.zero == "own" and self.effect.sd and not self.extra and self.corr > 0

    def _intercept(self):
        rng = self.rng
        if self.growth == 0:
            return number(rng, -3, 3)
        if self.growth == "exp":
            return number(rng, -1, 3) if rng.random() < 0.75 else number(rng, 3, 9)
        return number(rng, 2, 5) if self.growth == "pole" else number(rng, 2, 20)

    def has_moment(self, k, weights=1):
        """Whether E(|mu|**k * (1 - chance of an extra zero)**weights) is finite.

        Normal terms do not change that. A zero part that shares b damps its upper tail by exp(-b/2).
        """
        damping = weights / 2 if self.zero == "shared" else 0
        if self.growth == "pole":
            return not self.has_pole
        if self.growth == "exp":
            return k == 0 or k - damping < self.effect.rate * (1 - 1e-12)
        return k * self.growth < self.effect.order or (damping > 0 and self.link == "softplus")

    @property
    def has_variance(self):
        return self.has_moment(max(2, self.power))

    def typical(self, x, b=0.0):
        return LINKS[self.link].inverse(self.a + self.c * x + b)

    def response(self, x, b):
        """A plausible response. Any would do, so it need not follow the family."""
        rng, mu = self.rng, self.typical(x, b)
        if self.zero and rng.random() < 0.25:
            return 0
        if self.kind == "ordinal":
            latent = self.a + self.c * x + b + rng.gauss(0, 1.5)
            return sum(latent > cut for cut in self.cuts)
        if self.kind == "trials":
            return sum(rng.random() < mu for _ in range(self.n))
        if self.kind == "count":
            least = int(self.name.startswith("Truncated"))
            return min(max(round(rng.gauss(mu, math.sqrt(mu))), least), 10_000)
        if self.kind == "share":
            return min(max(round(rng.gauss(mu, 0.1), 2), 0.01), 0.99)
        if self.kind == "real":
            return round(rng.gauss(mu, 1), 2)
        return float(f"{(math.exp(mu) if self.name == 'LogNormal' else mu) * rng.lognormvariate(0, 0.4):.3g}")

    def written(self, *, other_law=False, style="numbers", own_link=False):
        """The call that makes the model, the values of its names, and the term that stands for b."""
        law, term = (self.effect.other, self.effect.term) if other_law else (self.effect.law, "b")
        fixed, at = {
            "numbers": (f"{self.a} + {self.c}*x", {}),
            "names": ("a + c*x", {"a": self.a, "c": self.c}),
            "vectors": ("[1, x]'beta", {"beta": [self.a, self.c]}),
            "centred": (f"{self.a + self.c:.2f} + {self.c}*(x - 1)", {}),
        }[style]
        random, predictor, s = [law], f"{fixed} + {term}", self.extra_sd
        if self.extra == "slope" and self.effect.sd:
            sd = self.effect.sd
            cov = f"{self.corr * sd * s:.6f}"
            spread = f"cov=[[{sd * sd:.4f}, {cov}], [{cov}, {s * s:.4f}]]"
            spread = spread if other_law else f"sd=[{sd}, {s}], corr={self.corr}"
            random, predictor, term = [f"Normal(['b', 'u'], {spread})"], f"{fixed} + b + u*x", "b"
        elif self.is_zero_correlated:
            spread = f"sd=[{self.effect.sd}, {self.zero_sd}], corr={self.corr}"
            random, predictor, term = [f"Normal(['b', 'w'], {spread})"], f"{fixed} + b", "b"
        elif self.extra:
            predictor += " + u*x" if self.extra == "slope" else " + u"
            random.append(f"Normal('u', var={s * s:.4f})" if other_law else f"Normal('u', sd={s})")
        zero = {None: None, "fixed": "0.3*x", "shared": f"0.5*{term}", "own": "w"}[self.zero]
        if self.zero == "own" and not self.is_zero_correlated:
            random.append(f"Normal('w', sd={self.zero_sd})")
        link = f"mg.Link({LINKS[self.link].text!r})" if own_link else repr(self.link)
        call = (
            f'mg.GLMM("{predictor}", link={link}, family=mg.families.{self.family}, '
            f"random=[{', '.join('mg.' + law for law in random)}]"
            + (f", zero='{self.zero_at} + {zero}')" if zero else ")")
        )
        return call, at, term
