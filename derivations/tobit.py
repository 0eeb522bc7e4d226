"""Tobit: the mean of a response censored at zero, and the chance of censoring."""

import marginalize as mg

laws = mg.Normal("b", sd="sigma"), mg.Normal("epsilon", sd="tau")
latent = "x'beta + b + epsilon"
document = mg.appendix(
    f"We observe the latent response `{latent}` where it is positive, and zero elsewhere.",
    mg.expect(f"max(0, {latent})", *laws).named("mean", "mu"),
    mg.expect(f"{latent} <= 0", *laws).named("probability of censoring", "p"),
    title="The Tobit model with a random intercept",
    at={"beta": [-0.4, 0.7], "sigma": 0.6, "tau": 0.8, "x": [[1, t] for t in (-1, 0, 1, 2)]},
)
print(document)
