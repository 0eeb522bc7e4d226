"""Ordinal probit: cumulative and category probabilities."""

import marginalize as mg

b = mg.Normal("b", sd="sigma")
model = mg.GLMM("beta*x + b", link="probit", family=mg.families.Ordinal(["c0", "c1"]), random=b)
document = mg.appendix(
    "The cut points and the coefficient shrink by one factor, so the marginal model is again ordinal probit.",
    model.cumulative_probability(0),
    model.probability(1),
    title="The ordinal probit model",
    at={"beta": 0.7, "c0": -0.5, "c1": 0.8, "sigma": 0.6, "x": [-1, 0, 1, 2]},
)
print(document)
