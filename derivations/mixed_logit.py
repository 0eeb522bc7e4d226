"""Mixed logit: market shares, and why they are not independent of irrelevant alternatives."""

import marginalize as mg

beta = mg.Normal("beta", mean="m", cov="G")
total = "1 + exp(x1'beta) + exp(x2'beta)"
outside = mg.expect(f"1/({total})", beta).named("share of the outside option", "P0")
first = mg.expect(f"exp(x1'beta)/({total})", beta).named("share of the first product", "P1")
document = mg.appendix(
    """A consumer with tastes `beta` chooses between two products, with utilities `x1'beta` and `x2'beta`, and
    an outside option with utility 0. Independent standard Gumbel errors are added to all three, so the
    choice given `beta` follows the multinomial logit model.""",
    outside,
    first,
    mg.expect(f"exp(x2'beta)/({total})", beta).named("share of the second product", "P2"),
    """With fixed tastes the ratio of two shares would not depend on the third alternative. Here it does. In
    the table the attributes are a constant and the price. The two products share the taste for the constant,
    so as the second gets dearer, the first gains proportionally more than the outside option.""",
    (first / outside).named("ratio of two shares", "R"),
    title="Mixed logit shares",
    at={"m": [1, -0.5], "G": [[2, 0], [0, 0.04]], "x1": [1, 1], "x2": [[1, 2], [1, 4], [1, 6]]},
    digits=6,
)
print(document)
