"""Identity link: the mean, the variance, and the covariance within a cluster."""

import marginalize as mg

b = mg.Normal(["b0", "b1"], cov=[["g00", "g01"], ["g01", "g11"]])
model = mg.GLMM(
    "beta0 + beta1*x + b0 + b1*x", link="identity", family=mg.families.Gaussian("sigma"), random=b
)
document = mg.appendix(
    "With the identity link, averaging over the random effects is the same as setting them to zero.",
    model.mean(),
    model.variance(),
    model.covariance({"x": "x1"}, {"x": "x2"}),
    title="The linear mixed model",
    at={"beta0": -0.4, "beta1": 0.7, "g00": 0.7, "g01": 0.21, "g11": 0.33, "sigma": 0.5}
    | {"x": [1, 2, 3], "x1": 0, "x2": [1, 2, 3]},
    digits=6,
)
print(document)
