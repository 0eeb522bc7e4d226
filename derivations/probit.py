"""Probit link: the mean, the attenuation of the coefficients, and the ICC by Owen's T."""

import marginalize as mg

b = mg.Normal("b", sd="sigma")
model = mg.GLMM("beta0 + beta1*x + b", link="probit", family="bernoulli", random=b)
document = mg.appendix(
    model.mean(),
    "The marginal model is again a probit model, with each coefficient divided by `sqrt(1 + sigma^2)`.",
    model.link_mean(),
    model.icc(),
    title="The probit link with a random intercept",
    at={"beta0": -0.4, "beta1": 0.7, "sigma": 0.6, "x": [-1, 0, 1, 2]},
)
print(document)
