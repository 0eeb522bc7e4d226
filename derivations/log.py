"""Log link: the mean, and the rate ratio between two settings of the covariates."""

import marginalize as mg

model = mg.GLMM("x'beta + z'b", link="log", family="poisson", random=mg.Normal("b", cov="G"))
rows = [[1, t] for t in (-1, 1, 2, 3)]
document = mg.appendix(
    model.mean(),
    "Averaging adds the offset `z'G z/2`. With a random intercept alone, that changes only the intercept.",
    model.link_mean(),
    """The offsets cancel from a rate ratio where `z` is the same at both settings. So a coefficient is also
    a marginal log rate ratio, unless its covariate has a random slope.""",
    model.ratio({}, {"x": "x2", "z": "z2"}),
    title="The log link",
    at={
        "beta": [-0.4, 0.7],
        "G": [[0.36, 0.1], [0.1, 0.16]],
        "x": rows,
        "z": rows,
        "x2": [1, 0],
        "z2": [1, 0],
    },
    digits=7,
)
print(document)
