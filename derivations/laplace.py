"""Laplace's approximation beside the exact likelihood of a small binary cluster."""

import marginalize as mg

model = mg.GLMM("eta + b", link="logit", family="bernoulli", random=mg.Normal("b", sd="sigma"))
cluster = {"id": [1, 1, 1], "y": [1, 0, 0]}
document = mg.appendix(
    "We observe one success and two failures.",
    model.log_likelihood(cluster),
    "We work in the standardised effect `z = b/sigma`, and set the slope of its log posterior to zero.",
    model.posterior_mode("b", cluster),
    """Laplace's method replaces the log posterior by its quadratic expansion about the mode. The table shows
    that it understates this likelihood, and more so at the larger values of `sigma`.""",
    model.log_likelihood(cluster, nodes=1),
    title="Laplace's approximation beside the exact likelihood",
    at={"eta": -1, "sigma": [0.5, 1, 2, 4]},
    digits=7,
)
print(document)
