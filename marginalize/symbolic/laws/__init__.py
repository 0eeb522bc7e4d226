"""The laws of random effects."""

from marginalize.symbolic.laws.base import Law, ScalarLaw
from marginalize.symbolic.laws.density import Density
from marginalize.symbolic.laws.elliptical import Elliptical, Normal, StudentT
from marginalize.symbolic.laws.frailty import Beta, Gamma, InverseGaussian, LogGamma, LogPositiveStable
from marginalize.symbolic.laws.location_scale import Bridge, Cauchy, Laplace, Logistic, SkewNormal, Uniform
from marginalize.symbolic.laws.mixtures import Discrete, Mixture, NormalMixture

__all__ = [
    "Beta",
    "Bridge",
    "Cauchy",
    "Density",
    "Discrete",
    "Elliptical",
    "Gamma",
    "InverseGaussian",
    "Laplace",
    "Law",
    "LogGamma",
    "LogPositiveStable",
    "Logistic",
    "Mixture",
    "Normal",
    "NormalMixture",
    "ScalarLaw",
    "SkewNormal",
    "StudentT",
    "Uniform",
]
