"""Ordinal probit: cumulative and category probabilities."""

import marginalize as mg

family = mg.families.Ordinal(["c0", "c1"])
model = mg.GLMM("x'beta + z'b", link="probit", family=family, random=mg.Normal("b", cov="G"))
document = mg.appendix(
    """The cut points and the coefficients shrink by one factor. With a random intercept alone that factor is
    a constant, so the marginal model is again ordinal probit.""",
    model.cumulative_probability(0),
    model.probability(1),
    title="The ordinal probit model",
    at={"beta": [0.7, -0.2], "c0": -0.5, "c1": 0.8, "G": [[0.36, 0.05], [0.05, 0.16]]}
    | {"x": [[t, t**2] for t in (-1, 0, 1, 2)], "z": [[1, t] for t in (-1, 0, 1, 2)]},
)
print(document)
