"""Log link with a random slope: the mean and its slope."""

import marginalize as mg

b = mg.Normal(["b0", "b1"], cov=[["g00", "g01"], ["g01", "g11"]])
model = mg.GLMM("beta0 + beta1*x + b0 + b1*x", link="log", family="poisson", random=b)
document = mg.appendix(
    """A random intercept alone multiplies the mean by a constant. A random slope makes the logarithm of the
    mean quadratic in `x`, so that `beta1` is no longer a marginal log rate ratio.""",
    model.mean(),
    model.slope("x"),
    title="The log link with a random slope",
    at={"beta0": -0.4, "beta1": 0.7, "g00": 0.36, "g01": 0.1, "g11": 0.16, "x": [-1, 0, 1, 2]},
)
print(document)
