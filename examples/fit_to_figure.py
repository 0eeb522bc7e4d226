"""From a glmer fit of the toenail trial (De Backer et al. 1998) to a figure with a band.

toenail-fit.json was made in R, after `marginalize r-exporter -o write_fit.R`, by

    source("write_fit.R")
    fit <- glmer(I(outcome == "moderate or severe") ~ treatment * time + (1 | patientID),
                 toenail, binomial, nAGQ = 25)
    write_fit(fit, "toenail-fit.json", units = "probability")
"""

from pathlib import Path

import marginalize as mg

fit = mg.read_fit(Path(__file__).with_name("toenail-fit.json"))
print(fit.predict({"time": [0, 3, 12], "treatment": "terbinafine"}), end="\n\n")
print(fit.predict_contrast({"treatment": "terbinafine"}, {"treatment": "itraconazole"}, {"time": 12}))

figure = fit.plot("time", by="treatment", span=(0, 21), band="simultaneous")
figure.axes[0].set_ylabel("risk of moderate or severe disease")
for panel in figure.axes:
    panel.set_xlabel("months")
figure.savefig("toenail.png", dpi=110)
