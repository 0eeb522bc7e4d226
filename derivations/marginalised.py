"""Marginalised models: the conditional intercept that gives a stated marginal mean."""

import marginalize as mg

b = mg.Normal("b", cov="G")
log = mg.expect("exp(Delta + z'b)", b).solve("Delta", "exp(x'beta)")
probit = mg.expect("Phi(Delta + z'b)", b).solve("Delta", "Phi(x'beta)")
mixed = mg.expect("Phi(Delta + z'b)", b).solve("Delta", "expit(x'beta)")
logit = mg.expect("expit(Delta + z'b)", b).solve("Delta", "expit(x'beta)")
rows = [[1, t] for t in (-1, 0, 1, 2)]
document = mg.appendix(
    """A marginalised model puts the regression `x'beta` on the marginal mean, and describes the dependence by
    a conditional model with the predictor `Delta + z'b`. The two must agree, which determines `Delta`.""",
    "Under the log link, `Delta` takes back the offset that averaging adds.",
    log.named("log link in both models", "Delta1"),
    "Under the probit link, it undoes the attenuation.",
    probit.named("probit link in both models", "Delta2"),
    "A conditional probit link keeps the formula explicit, while `beta` holds marginal log odds ratios.",
    mixed.named("marginal logit and conditional probit link", "Delta3"),
    logit.named("logit link in both models", "Delta4"),
    title="Marginalised models",
    at={"beta": [-0.4, 0.7], "G": [[0.36, 0.05], [0.05, 0.16]], "x": rows, "z": rows},
    digits=7,
)
print(document)
