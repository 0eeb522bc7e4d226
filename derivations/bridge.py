"""The bridge law, under which the marginal model is again logistic."""

import marginalize as mg

b = mg.Bridge("b", phi="phi")
model = mg.GLMM("beta0 + beta1*x + b", link="logit", family="bernoulli", random=b)
document = mg.appendix(
    "Under the bridge law the marginal model is again logistic, with each coefficient multiplied by `phi`.",
    model.mean(),
    "The ICC does not depend on the predictor.",
    model.icc(),
    title="The logit link with a bridge random intercept",
    at={"beta0": -0.4, "beta1": 0.7, "phi": 0.6, "x": [-1, 0, 1, 2]},
)
print(document)
