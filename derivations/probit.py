"""Probit link: the mean, the attenuation of the coefficients, and the ICC by Owen's T."""

import marginalize as mg

model = mg.GLMM("x'beta + z'b", link="probit", family="bernoulli", random=mg.Normal("b", cov="G"))
rows = [[1, t] for t in (-1, 0, 1, 2)]
document = mg.appendix(
    model.mean(),
    """With a random intercept alone, `z'G z` is a constant. The marginal model is then again a probit model,
    with each coefficient divided by `sqrt(1 + z'G z)`.""",
    model.link_mean(),
    model.icc(),
    title="The probit link",
    at={"beta": [-0.4, 0.7], "G": [[0.36, 0.05], [0.05, 0.16]], "x": rows, "z": rows},
)
print(document)
