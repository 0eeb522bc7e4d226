"""What a logistic mixed model says about the population: the toenail trial (De Backer et al. 1998)."""

import marginalize as mg

predictor = "-1.61464 - 0.16003*drug - 0.39083*time - 0.13675*drug*time + b"
model = mg.GLMM(predictor, link="logit", family="binomial", random=mg.Normal("b", sd=4.00046))
months = [0, 1, 2, 3, 6, 9, 12]
control = {"drug": 0, "time": months}

for name, quantity in {
    "population-averaged risk": model.mean(),
    "risk at b = 0": model.mean_at_zero(),
    "risk of the 90th percentile patient": model.mean_quantile(0.9),
    "ICC on the response scale": model.icc(),
}.items():
    print(f"{name:36}", quantity.evaluate(control).round(3))

odds_ratio = model.odds_ratio({"drug": 1}, {"drug": 0})
print("marginal odds ratio at 12 months:", odds_ratio.reference({"time": 12}, digits=10))
print(model.marginal_coefficients({"drug": [0] * 7 + [1] * 7, "time": months * 2}))
print(model.compare_approximations({"drug": 0, "time": 12}))
