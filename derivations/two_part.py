"""A two-part model whose parts have correlated effects."""

import marginalize as mg

b = mg.Normal(["b0", "b1"], cov=[["g00", "g01"], ["g01", "g11"]])
document = mg.appendix(
    """The response is positive with probability `Phi(eta0 + b0)`, and then has mean `exp(eta1 + b1)`.
    The covariance `g01` shifts the probit, so multiplying the averages of the two parts gives
    the wrong answer unless it is zero.""",
    ("overall mean", mg.expect("Phi(eta0 + b0) * exp(eta1 + b1)", b)),
    title="A correlated two-part model",
    at={"eta0": 0.3, "eta1": 1, "g00": 0.8, "g11": 0.5, "g01": [0.3, 0, -0.3]},
)
print(document)
