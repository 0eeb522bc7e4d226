"""Logit link: why the mean stays an integral, on the toenail trial."""

import marginalize as mg

b = mg.Normal("b", var=16.0037)
model = mg.GLMM("-1.61464 - 0.39083*time + b", link="logit", family="bernoulli", random=b)
document = mg.appendix(
    """The numbers describe the itraconazole arm of the toenail trial (De Backer et al. 1998), in a fit by
    lme4 to both arms.""",
    """The inverse link is the distribution function of a latent error, so the mean is the distribution
    function of that error minus `b`, taken at `eta`. Under the probit link both are normal, and so is their
    difference. Under the logit link the error is logistic, and the law of a logistic minus a normal variable
    has no known closed form.""",
    model.mean(),
    "Setting the effect to zero needs no integral, but with so large a variance it is far from the mean.",
    model.mean_at_zero(),
    title="The logit link with a normal random intercept",
    units={"time": "months"},
    at={"time": [0, 1, 2, 3, 6, 9, 12]},
)
print(document)
