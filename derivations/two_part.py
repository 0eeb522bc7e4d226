"""A two-part model whose parts have correlated effects."""

import marginalize as mg

b = mg.Normal(["b1", "b2"], sd=["sigma1", "sigma2"], corr="rho")
document = mg.appendix(
    "The response is positive with probability `Phi(x'alpha + b1)`, and then has mean `exp(x'beta + b2)`.",
    """The correlation shifts the probit, so the product of the two parts' averages is the overall mean only
    where the effects are uncorrelated.""",
    mg.expect("Phi(x'alpha + b1) * exp(x'beta + b2)", b).named("overall mean", "mu"),
    title="A correlated two-part model",
    at={"x": [1, 1], "alpha": [0.1, 0.2], "beta": [0.6, 0.4], "sigma1": 0.9, "sigma2": 0.7}
    | {"rho": [-0.5, 0, 0.5]},
)
print(document)
