"""Tobit: the mean of a response censored at zero, and the chance of censoring."""

import marginalize as mg

b, error = mg.Normal("b", sd="sigma"), mg.Normal("epsilon", sd="tau")
document = mg.appendix(
    "We observe the latent response `eta + b + epsilon` where it is positive, and zero elsewhere.",
    ("mean", mg.expect("max(0, eta + b + epsilon)", b, error)),
    ("probability of censoring", mg.expect("eta + b + epsilon <= 0", b, error)),
    title="The Tobit model with a random intercept",
    at={"eta": [-1, 0, 1, 2], "sigma": 0.6, "tau": 0.8},
)
print(document)
