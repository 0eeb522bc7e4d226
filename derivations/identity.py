"""Identity link: the mean, the variance, and the covariance within a cluster."""

import marginalize as mg

b = mg.Normal("b", cov="G")
model = mg.GLMM("x'beta + z'b", link="identity", family=mg.families.Gaussian("sigma"), random=b)
rows = [[1, 1], [1, 2], [1, 3]]
document = mg.appendix(
    "With the identity link, averaging over the random effects is the same as setting them to zero.",
    model.mean(),
    model.variance(),
    model.covariance({}, {"x": "x2", "z": "z2"}),
    title="The linear mixed model",
    at={"beta": [-0.4, 0.7], "G": [[0.7, 0.21], [0.21, 0.33]], "sigma": 0.5}
    | {"x": rows, "z": rows, "x2": [1, 0], "z2": [1, 0]},
    digits=6,
)
print(document)
