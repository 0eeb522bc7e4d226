"""A paper's appendix for a zero-inflated Poisson model whose two parts have correlated effects."""

from pathlib import Path

import marginalize as mg

effects = mg.Normal(
    ["b", "c"], cov=[["sigma_b^2", "rho*sigma_b*sigma_c"], ["rho*sigma_b*sigma_c", "sigma_c^2"]]
)
model = mg.GLMM("beta0 + beta1*x + b", link="log", family="poisson", zero="gamma0 + c", random=effects)
estimates = {"beta0": 1, "beta1": 0.3, "gamma0": -1, "sigma_b": 0.7, "sigma_c": 1, "rho": 0.5}

document = mg.appendix(
    model.mean(),
    model.variance(),
    model.probability(0),
    title="Population-averaged quantities of the zero-inflated model",
    at={**estimates, "x": [0, 1, 2]},
)
Path("appendix.tex").write_text(document, encoding="utf-8")
print("Wrote appendix.tex: compile it with pdflatex.")
