"""Set the log-likelihoods that lme4 and glmmTMB report beside the exact values of their own approximations.

A fitter's figure can differ from the true log-likelihood by its method's error, and from its method's exact
value only by its own tolerances or a bug.
"""

import csv
from pathlib import Path

import marginalize as mg

HERE = Path(__file__).parent
fit = mg.read_fit(HERE / "toenail-fit.json")
with open(HERE.parent / "tests" / "data" / "toenail.csv", newline="", encoding="utf-8") as file:
    visits = list(csv.DictReader(file))
data = {
    "id": [visit["patientID"] for visit in visits],
    "y": [int(visit["outcome"] == "moderate or severe") for visit in visits],
    "time": [visit["time"] for visit in visits],
    "treatment[terbinafine]": [int(visit["treatment"] == "terbinafine") for visit in visits],
}

# Each fitter's objective at the estimates of that fit, with lme4 2.0.6 and glmmTMB 1.1.14. In R:
#   f <- I(outcome == "moderate or severe") ~ treatment * time + (1 | patientID)
#   -glmer(f, toenail, binomial, nAGQ = n, devFunOnly = TRUE)(c(sd, beta)) / 2
#   -fitTMB(glmmTMB(f, toenail, binomial, doFit = FALSE), doOptim = FALSE)$fn(c(beta, log(sd)))
REPORTED = {1: {"glmmTMB": -629.605739, "glmer": -629.675878}, 25: {"glmer": -625.415783}}

exact = fit.plug_in.log_likelihood(data).evaluate()
print(f"exact log-likelihood: {exact:.6f}")
for nodes, fitters in REPORTED.items():
    rule = fit.plug_in.log_likelihood(data, nodes=nodes).evaluate()
    print(f"{nodes}-node rule: {rule:.6f}, whose own error is {rule - exact:+.6f}")
    for name, value in fitters.items():
        print(f"  {name}: {value:.6f}, which is {value - rule:+.6f} from the rule")
