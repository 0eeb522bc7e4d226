# Fits models, exports them, and records what R itself says about new rows. Arguments: exporter, folder.
arguments <- commandArgs(TRUE)
suppressWarnings(suppressMessages({library(lme4); library(glmmTMB); library(splines)}))
source(arguments[1])
exporter <- write_fit
write_fit <- function(fit, ...) {
  force(fit)
  withCallingHandlers(exporter(fit, ...), warning = function(w) stop("write_fit warned: ", conditionMessage(w)))
}
has <- function(package, version = "0") requireNamespace(package, quietly = TRUE) && packageVersion(package) >= version
setwd(arguments[2])
set.seed(1)
make <- function(n) data.frame(
  x = round(runif(n, 0.5, 4), 1), year = sample(1995:2020, n, TRUE), wave = sample(c(1, 2, 5), n, TRUE),
  f = factor(sample(c("a", "b \"2\"", "c"), n, TRUE)), o = ordered(sample(c("lo", "mid", "hi"), n, TRUE), c("lo", "mid", "hi")),
  s = sample(c("u", "v"), n, TRUE), flag = runif(n) > 0.5, `my z` = rnorm(n), g = factor(rep_len(1:20, n)),
  h = factor(sample(6, n, TRUE)), check.names = FALSE)
d <- make(400)
eta <- with(d, 0.3 * x + rnorm(20)[g] + rnorm(20, 0, 0.4)[g] * (x - 2) + rnorm(6, 0, 0.5)[h] - 0.5)
d <- cbind(d, y = eta + rnorm(400), k = rnbinom(400, mu = exp(eta), size = 3) * rbinom(400, 1, 0.8),
           b = rbinom(400, 1, plogis(eta)), w = rgamma(400, 4, 4 / exp(eta / 2)), noise = rep(rnorm(20), each = 20))
d$y[c(3, 50)] <- NA
new <- make(12)
new$x[1:2] <- c(0.2, 4.6)
write.csv(new, "new.csv", row.names = FALSE)
centre <- 2

# The variance of z'b on each new row, from VarCorr and R's own model matrices.
spread <- function(blocks, formulas) Reduce(`+`, Map(function(G, formula) {
  Z <- model.matrix(formula, new)
  rowSums((Z %*% G[, ]) * Z)
}, blocks, formulas), rep(0, nrow(new)))
average <- function(f, eta, variance) mapply(function(m, s)
  integrate(function(z) f(m + s * z) * dnorm(z), -12, 12, rel.tol = 1e-12)$value, eta, sqrt(variance))

case <- function(name, fit, random = list(~1), eta = predict(fit, new, re.form = NA), inverse = family(fit)$linkinv,
                 times = 1, se = NA, reported = fit) suppressMessages(suppressWarnings({
  write_fit(fit, paste0(name, ".json"))
  blocks <- if (inherits(fit, "glmmTMB")) VarCorr(reported)$cond else VarCorr(reported)
  variance <- spread(blocks, random)
  want <- data.frame(variance, sigma = sigma(fit), mean = times * average(inverse, eta, variance), se)
  write.csv(format(want, digits = 17), paste0(name, ".csv"), row.names = FALSE, quote = FALSE)
}))
refused <- function(name, fit) {
  fit <- suppressMessages(suppressWarnings(fit))
  writeLines(tryCatch(write_fit(fit, paste0(name, ".json")), error = conditionMessage), paste0(name, ".txt"))
}

case("contrasts", lmer(y ~ f * o + s * flag + f:x + (1 | g), d, contrasts = list(f = "contr.sum", s = "contr.helmert")))
case("no-intercept", lmer(y ~ 0 + x + f:s + (0 + s | g), d), list(~0 + s))
case("transforms", lmer(y ~ log(x) + I((x - centre)^2) + scale(year) * `my z` + pmax(x - 3, 0) + I(x > 1.1) +
                          ifelse(s == "u" & !(x < 2), sqrt(x), -1) + (1 | g), d, subset = year > 1996))
case("frozen", lmer(y ~ I(x - mean(x)) + I(scale(year)^2) + (1 | g), d),
     eta = cbind(1, new$x - mean(d$x), ((new$year - mean(d$year)) / sd(d$year))^2) %*%
       fixef(lmer(y ~ I(x - mean(x)) + I(scale(year)^2) + (1 | g), d)))
case("polynomials", lmer(y ~ poly(year, 5) + poly(x, 2, raw = TRUE):s + (1 | g), d))
case("splines", lmer(y ~ ns(x, 3) * s + bs(year, df = 6) + (1 | g), d))
case("outside-knots", lmer(y ~ bs(x, df = 5, degree = 2) + (1 | g), d))
case("made-factors", lmer(y ~ factor(wave) + relevel(f, "c") + cut(x, c(0, 1.1, 3, Inf)) + as.numeric(o) + (1 | g), d))
case("slopes", lmer(y ~ x + (x | g) + (1 | h), d), list(~x, ~1))
case("double-bar", lmer(y ~ x + (x || g), d), list(~1, ~0 + x))
case("nested", glmer(b ~ x + (1 | h/g), d, binomial("probit")), list(~1, ~1))
case("offsets", fit <- glmer(k ~ s + offset(log(x)) + (1 | g), d, poisson, offset = wave / 10),
     eta = model.matrix(~s, new) %*% fixef(fit) + log(new$x) + new$wave / 10)
case("cloglog", glmer(b ~ x + (1 | g), d, binomial("cloglog")))
case("no-derivatives", glmer(b ~ x + (1 | g), d, binomial("cloglog"), control = glmerControl(calc.derivs = FALSE)))
case("profiled", glmer(k ~ x + (1 | g), d, poisson, nAGQ = 0))
case("laplace", glmer(k ~ x + (1 | g), d, poisson))
d$end <- d$x + d$wave
new$end <- new$x + new$wave
write.csv(new, "new.csv", row.names = FALSE)
case("partly-defined", lmer(y ~ log(end - x) + (1 | g), d))
case("cluster-trend", lmer(y ~ as.numeric(h) + (1 | h), d))
case("singular", glmer(noise > 0 ~ x + (1 | g), d, binomial))
case("singular-slope", lmer(noise ~ x + (x | g), d), list(~x))
case("lmer-ml", lmer(y ~ x + (x | g), d, REML = FALSE), list(~x))
case("tmb-ml", glmmTMB(y ~ x + (x | g), d), list(~x))
# With REML, glmmTMB 1.1.5's predict(re.form = NA) estimates the coefficients again, without the effects.
case("tmb-reml", fit <- glmmTMB(y ~ x + (x | g) + (1 | h), d, REML = TRUE), list(~x, ~1),
     eta = cbind(1, new$x) %*% fixef(fit)$cond)
d$z <- d$y + rnorm(60)[interaction(d$g, d$o)] + 0.3 * d$x * rnorm(6)[d$h]
case("tmb-structures", glmmTMB(z ~ x + cs(0 + o | g) + diag(x | h), d), list(~0 + o, ~x))
case("tmb-ar1", glmmTMB(z ~ x + ar1(0 + o | g), d), list(~0 + o))
case("tmb-mapped", glmmTMB(k ~ x + (1 | g), d, poisson, map = list(theta = factor(NA)), start = list(theta = 0)))
case("tmb-fixed-only", fit <- glmmTMB(w ~ poly(x, 2), d, Gamma("log"), dispformula = ~s), list(),
     se = predict(fit, new, type = "response", se.fit = TRUE)$se.fit)
case("tmb-zero", fit <- glmmTMB(k ~ x + (1 | g), d, nbinom1, ziformula = ~scale(x)),
     times = 1 - predict(fit, new, type = "zprob"))
case("tmb-tweedie", glmmTMB(k ~ x + (1 | g), d[1:100, ], tweedie))
set.seed(2)  # the correlation runs to -1, and glmmTMB's Hessian is not positive definite
flat <- data.frame(x = runif(200), g = factor(1:20))
flat$k <- rpois(200, exp(0.5 + flat$x))
case("tmb-singular", glmmTMB(k ~ x + (x | g), flat, poisson), list(~x))
case("tmb-t", glmmTMB(y ~ x + (1 | g), d, t_family))
set.seed(1)  # plain Poisson counts: the zero part's intercept runs to -22, and the negative binomial's size to 6e6
plain <- data.frame(x = runif(300), g = gl(30, 10))
plain$k <- rpois(300, exp(1.5 + plain$x + rnorm(30, 0, 0.4)[plain$g]))
case("tmb-poisson", glmmTMB(k ~ x + (1 | g), plain, poisson))
case("tmb-no-zeros", fit <- glmmTMB(k ~ x + (1 | g), plain, poisson, ziformula = ~1), times = plogis(-fixef(fit)$zi))
case("tmb-no-dispersion", glmmTMB(k ~ x + (1 | g), plain, nbinom2))

case("tmb-singular-intercept", glmmTMB(noise > 0 ~ x + (1 | g), d, binomial))
case("minus-one", lmer(y ~ (1 | g) + x + s - 1, d))
if (has("Hmisc")) {
  knots <- c(1, 2, 2.5, 3.5)
  case("restricted-cubics", lmer(y ~ Hmisc::rcspline.eval(x, knots, inclx = TRUE) +
                                   Hmisc::rcspline.eval(year, c(2000, 2005, 2015), norm = 1) + (1 | g), d))
}
if (has("lme4", "2.0")) {
  case("diag", lmer(y ~ x + diag(x | g) + diag(0 + s | h, hom = TRUE), d), list(~x, ~0 + s))
  case("cs", lmer(z ~ x + cs(0 + o | g), d, REML = FALSE), list(~0 + o))
  case("tmb-cs", glmmTMB(z ~ x + cs(0 + o | g), d), list(~0 + o))
  case("ar1", lmer(z ~ x + ar1(0 + o | g), d, REML = FALSE), list(~0 + o))
  case("glmer-us", glmer(k ~ x + (x | g), d, poisson), list(~x))
  case("glmer-us-profiled", glmer(k ~ x + (x | g), d, poisson, nAGQ = 0), list(~x))
  case("glmer-cs", glmer(k ~ x + cs(x | g), d, poisson), list(~x))
  case("glmer-cs-no-derivatives", glmer(k ~ x + cs(x | g), d, poisson, control = glmerControl(calc.derivs = FALSE)), list(~x))
  case("glmer-cs-profiled", glmer(k ~ x + cs(x | g), d, poisson, nAGQ = 0), list(~x))
  for (scaled in c(TRUE, FALSE)) {
    fit <- lmer(y ~ year + x * f + (1 | g), d, control = lmerControl(autoscale = scaled))
    if (scaled) case("autoscale", fit, eta = model.matrix(~year + x * f, new) %*% fixef(fit)) else case("unscaled", fit)
  }
}
if (has("glmmTMB", "1.1.12")) {
  for (formula in c(z ~ x + ar1(0 + o | g), z ~ x + (x | g))) {
    fit <- glmmTMB(formula, d, control = glmmTMBControl(full_cor = FALSE))
    full <- glmmTMB(formula, d)
    if ("o" %in% all.vars(formula)) case("tmb-ar1-short", fit, list(~0 + o), reported = full)
    else case("tmb-us-short", fit, list(~x), reported = full)
  }
  refused("smooth", glmmTMB(y ~ s(x, k = 4) + (1 | g), d, REML = TRUE))
}

# Ordinal responses: the fitter's own probability of each row's category, given its cluster's effects.
if (has("ordinal")) {
  d$grade <- cut(eta + rlogis(400), c(-Inf, -1, 0.3, 1.5, Inf), c("none", "mild", "bad", "worst"), ordered_result = TRUE)
  graded <- function(name, fit, labels) {
    write_fit(fit, paste0(name, ".json"))
    effects <- setNames(ordinal::ranef(fit)$g[as.character(d$g), , drop = FALSE], labels)
    write.csv(data.frame(d[c("x", "s", "grade")], effects, fitted = fitted(fit)), paste0(name, ".csv"), row.names = FALSE)
    write.csv(sqrt(diag(vcov(fit))), paste0(name, "-se.csv"))
  }
  graded("clmm", ordinal::clmm(grade ~ log(x) + s + (1 | g), d, link = "cloglog", threshold = "equidistant"), "b_g")
  graded("clmm-matrix", ordinal::clmm(grade ~ x + offset(x / 5) + (1 | g), d, link = "cloglog", useMatrix = TRUE), "b_g")
  graded("clmm-slope", ordinal::clmm(grade ~ x + (1 + x | g), d, link = "probit"), c("b_g", "b_g_x"))
}

# Nesting that the names do not show, a crossed factor, and an effect for each row.
d$school <- factor((as.integer(d$g) - 1) %/% 4)
d$row <- factor(seq_len(400))
suppressMessages(write_fit(glmer(k ~ x + (1 | school) + (1 | g) + (1 | h) + (1 | row), d, poisson, nAGQ = 0), "design.json"))
write_fit(glmer(factor(b, labels = c("no", "yes")) ~ x + (1 | g), d, binomial), "factor-response.json")
suppressWarnings(write_fit(glmer(k ~ year + (1 | g), d, poisson), "warned.json"))
refused("estimated-scale", glmer(w ~ x + (1 | g), d, Gamma("log")))

# The same covariates in another pairing, and clusters with names.
d$patient <- paste0("patient-", d$g)
write.csv(d, "data.csv", row.names = FALSE)
write_fit(lmer(y ~ `my z` * f + noise + (1 | patient), d), "private.json")
write_fit(lmer(y ~ `my z` * f + noise + (1 | patient), replace(d, "noise", list(rev(d$noise)))), "repaired.json")
write_fit(lmer(y ~ x + (1 | g), d, weights = wave, na.action = na.exclude), "weights.json")
write_fit(glmmTMB(w ~ x + (1 | g), d, Gamma("log"), weights = wave), "tmb-weights.json")
write_fit(glmer(b ~ x + (1 | g), d, binomial, weights = wave), "trials.json")
write_fit(glmmTMB(cbind(b, wave) ~ x + (1 | g), d, binomial), "tmb-trials.json")
suppressWarnings(write_fit(glmmTMB(cbind(k, wave) ~ x + (1 | g), d, betabinomial), "betabinomial.json"))
refused("labels", lmer(y ~ I(patient %in% c("patient-1", "patient-7")) + (1 | patient), d))
refused("function", lmer(y ~ rank(x) + (1 | g), d))
refused("equal-cuts", lmer(y ~ cut(x, 3) + (1 | g), d))
refused("dollar", lmer(y ~ d$x + (1 | g), d))
refused("structure", glmmTMB(y ~ x + toep(0 + o | g), d))
refused("class", lm(y ~ x, d))
suppressMessages(write_fit(lmer(y ~ f * s + (1 | g), d, subset = !(f == "c" & s == "v")), "empty-cell.json"))
gone <- d
fit <- lmer(y ~ x + f + (1 | g), gone)
rm(gone)
case("data-gone", fit)
changed <- d
fit <- lmer(y ~ log(x) + (1 | g), changed)
changed$x[7] <- 9
refused("changed", fit)
write_fit(fit, "original.json", data = d, units = "mm")
