"""The bridge law, under which the marginal model is again logistic."""

import marginalize as mg

b = mg.Bridge("b", phi="phi")
model = mg.GLMM("x'beta + b", link="logit", family="bernoulli", random=b)
document = mg.appendix(
    "Under the bridge law the marginal model is again logistic, with each coefficient multiplied by `phi`.",
    model.mean(),
    "Under this law the correlation does not depend on the predictor.",
    model.icc(),
    title="The logit link with a bridge random intercept",
    at={"beta": [-0.4, 0.7], "phi": 0.6, "x": [[1, t] for t in (-1, 0, 1, 2)]},
)
print(document)
