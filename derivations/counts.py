"""Poisson-lognormal and negative binomial counts: the variance and the ICC."""

import marginalize as mg

b = mg.Normal("b", sd="sigma")
poisson = mg.GLMM("eta + b", link="log", family="poisson", random=b)
negative_binomial = mg.GLMM("eta + b", link="log", family=mg.families.NegativeBinomial("k"), random=b)
document = mg.appendix(
    poisson.variance(),
    poisson.icc(),
    negative_binomial.variance(),
    negative_binomial.icc(),
    title="Overdispersed counts",
    at={"eta": [-1, 0, 1, 2], "sigma": 0.6, "k": 2},
    digits=8,
)
print(document)
