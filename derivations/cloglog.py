"""Complementary log-log link with gamma and positive stable frailties."""

import marginalize as mg

gamma, stable = (
    mg.GLMM("x'beta + b", link="cloglog", family="bernoulli", random=law)
    for law in (mg.LogGamma("b", shape="k", scale="1/k"), mg.LogPositiveStable("b", alpha="alpha"))
)
document = mg.appendix(
    """The frailty `exp(b)` multiplies the hazard, so the mean follows from its Laplace transform. Here it is
    gamma, with mean 1 and variance `1/k`.""",
    gamma.mean(),
    """A positive stable frailty has Laplace transform `exp(-s^alpha)`. It keeps the link, and multiplies each
    coefficient by `alpha`.""",
    stable.mean(),
    title="The complementary log-log link with a frailty",
    at={"beta": [-0.4, 0.7], "k": 2, "alpha": 0.6, "x": [[1, t] for t in (-1, 0, 1, 2)]},
)
print(document)
