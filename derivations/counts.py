"""Poisson-lognormal and negative binomial counts: the variance and the ICC."""

import marginalize as mg

b = mg.Normal("b", cov="G")
poisson = mg.GLMM("x'beta + z'b", link="log", family="poisson", random=b)
negative_binomial = mg.GLMM("x'beta + z'b", link="log", family=mg.families.NegativeBinomial("k"), random=b)
rows = [[1, t] for t in (-1, 0, 1, 2)]
document = mg.appendix(
    poisson.variance(),
    poisson.icc(),
    negative_binomial.variance(),
    negative_binomial.icc(),
    title="Overdispersed counts",
    at={"beta": [-0.4, 0.7], "G": [[0.36, 0.05], [0.05, 0.16]], "k": 2, "x": rows, "z": rows},
    digits=6,
)
print(document)
