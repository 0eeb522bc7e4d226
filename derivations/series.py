"""Small-variance series of the logit-normal mean, its logit and the ICC, beside the exact mean."""

import marginalize as mg

model = mg.GLMM("eta + b", link="logit", family="bernoulli", random=mg.Normal("b", var="v"))
document = mg.appendix(
    model.mean(),
    """We expand the integrand about `b = 0` and average term by term. The series is asymptotic: the table
    shows it close to the exact mean for small `v`, and useless at `v = 4`.""",
    model.mean().series("v", 2),
    """To first order, averaging draws the logit towards zero, since `1 - 2*p` has the sign of `-eta`.""",
    model.link_mean().series("v", 1),
    model.icc().series("v", 1),
    title="Small-variance series under the logit link",
    at={"eta": -1, "v": [0.01, 0.1, 0.5, 1, 4]},
    digits=6,
)
print(document)
