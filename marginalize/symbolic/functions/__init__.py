"""The functions that an expression may hold."""

from marginalize.symbolic.functions.base import (
    OwenT,
    Phi,
    Phi2,
    Primitive,
    RealFunction,
    exp_slope,
    expit,
    expm1,
    log1p,
    phi,
    sinc,
)
from marginalize.symbolic.functions.distributions import (
    E1,
    pbeta,
    pgamma,
    pt,
    qnorm,
    upper_pgamma,
    uppergamma,
)
from marginalize.symbolic.functions.table import FUNCTIONS, INVERSES, SUPPORTED, Facts

__all__ = [
    "E1",
    "FUNCTIONS",
    "INVERSES",
    "SUPPORTED",
    "Facts",
    "OwenT",
    "Phi",
    "Phi2",
    "Primitive",
    "RealFunction",
    "exp_slope",
    "expit",
    "expm1",
    "log1p",
    "pbeta",
    "pgamma",
    "phi",
    "pt",
    "qnorm",
    "sinc",
    "upper_pgamma",
    "uppergamma",
]
