# ---- lme4 ----

central_hessian <- function(f, at, steps) {
  hessian <- diag(length(at))
  for (i in seq_along(at)) for (j in seq_len(i)) {
    a <- steps * (seq_along(at) == i)
    b <- steps * (seq_along(at) == j)
    difference <- f(at + a + b) - f(at + a - b) - f(at - a + b) + f(at - a - b)
    hessian[i, j] <- hessian[j, i] <- difference / (4 * steps[i] * steps[j])
  }
  hessian
}

# The entries of theta in a column of a Cholesky factor whose diagonal is zero, by lme4's own tolerance.
on_boundary <- function(fit) {
  diagonal <- lme4::getME(fit, "lower") == 0
  (lme4::getME(fit, "theta")[diagonal] < 1e-4)[cumsum(diagonal)]
}

# The size of theta at which each effect adds about 1 to the predictor's standard deviation.
theta_units <- function(fit) {
  Zt <- lme4::getME(fit, "Zt")
  entries <- Matrix::summary(lme4::getME(fit, "Lambdat"))
  squares <- tapply(Matrix::rowSums(Zt^2)[entries$j], lme4::getME(fit, "Lind"), sum)
  as.numeric(sqrt(ncol(Zt) / squares))
}

# lmer stores no covariance for its variance parameters, so it comes from the Hessian of the (restricted)
# deviance in the Cholesky entries and sigma. They are asymptotically independent of the coefficients.
lmer_covariance <- function(fit) {
  root <- sqrt(weights(fit))
  X <- lme4::getME(fit, "X") * root
  Zt <- lme4::getME(fit, "Zt") %*% Matrix::Diagonal(x = root)
  y <- (lme4::getME(fit, "y") - lme4::getME(fit, "offset")) * root - drop(X %*% lme4::fixef(fit))
  Lambdat <- lme4::getME(fit, "Lambdat")
  index <- lme4::getME(fit, "Lind")
  restricted <- lme4::isREML(fit)
  ZZ <- Matrix::tcrossprod(Zt)
  ZD <- Zt %*% cbind(X, y)
  DD <- crossprod(cbind(X, y))
  last <- ncol(DD)
  deviance <- function(at) {
    sigma <- at[length(at)]
    Lambdat@x <- at[index] / sigma
    inner <- Matrix::forceSymmetric(Lambdat %*% ZZ %*% Matrix::t(Lambdat)) + Matrix::Diagonal(nrow(ZZ))
    right <- Lambdat %*% ZD
    R <- diag(chol(DD - as.matrix(Matrix::crossprod(right, Matrix::solve(inner, right)))))
    as.numeric(Matrix::determinant(inner)$modulus) + restricted * 2 * sum(log(R[-last])) +
      2 * (length(y) - restricted * ncol(X)) * log(sigma) + (R[last] / sigma)^2
  }
  at <- c(lme4::getME(fit, "theta"), 1) * sigma(fit)
  steps <- 1e-3 * pmax(abs(at), 0.3 * sigma(fit) * c(theta_units(fit), 1))
  spread <- inverse_information(central_hessian(deviance, at, steps), c(on_boundary(fit), FALSE))
  own <- c(seq_len(length(at) - 1), length(at) + ncol(X))
  covariance <- 0 * diag(length(at) + ncol(X))
  covariance[own, own] <- spread
  if (ncol(X)) covariance[-own, -own] <- as.matrix(vcov(fit))
  covariance
}

# In the order theta, beta. vcov() leaves theta out, but the Hessian of the deviance covers both.
glmer_covariance <- function(fit) {
  boundary <- c(on_boundary(fit), logical(length(lme4::fixef(fit))))
  if (fit@devcomp$dims[["nAGQ"]] == 0) return(profiled_covariance(fit))
  hessian <- fit@optinfo$derivs$Hessian
  if (is.null(hessian)) {
    steps <- 1e-2 * c(theta_units(fit), 1 / sqrt(colMeans(lme4::getME(fit, "X")^2)))
    hessian <- central_hessian(deviance_of(fit), c(lme4::getME(fit, "theta"), lme4::fixef(fit)), steps)
  }
  inverse_information(hessian, boundary)
}

# The deviance function writes into the vectors it is given, so it gets a copy of the fit.
deviance_of <- function(fit) {
  deviance <- lme4::getME(unserialize(serialize(fit, NULL)), "devfun")
  environment(deviance)$tolPwrss <- 1e-12
  deviance
}

# With nAGQ = 0 the coefficients are a function of theta, with derivative J, and vcov() holds theta fixed.
# If theta has covariance S, they have vcov() + J S J', and covariance J S with theta.
profiled_covariance <- function(fit) {
  deviance <- deviance_of(fit)
  theta <- lme4::getME(fit, "theta")
  steps <- 1e-2 * theta_units(fit)
  coefficients <- function(at) {
    deviance(at)
    environment(deviance)$pp$beta(1)
  }
  rate <- function(i) {
    step <- steps * (seq_along(theta) == i)
    (coefficients(theta + step) - coefficients(theta - step)) / (2 * steps[i])
  }
  both <- rbind(diag(length(theta)), do.call(cbind, lapply(seq_along(theta), rate)))
  covariance <- both %*% inverse_information(central_hessian(deviance, theta, steps), on_boundary(fit)) %*% t(both)
  own <- -seq_along(theta)
  covariance[own, own] <- covariance[own, own] + as.matrix(vcov(fit, use.hessian = FALSE))
  covariance
}

describe_lme4 <- function(fit, source) {
  if (lme4::isNLMM(fit)) refuse("nlmer fits are not supported")
  X <- lme4::getME(fit, "X")
  fixed <- fixed_part("beta", lme4::nobars(formula(fit)), X, attr(X, "contrasts"), lme4::getME(fit, "offset"),
                      getCall(fit)$offset, source)
  labels <- lme4::getME(fit, "cnms")
  starts <- lme4::getME(fit, "Gp")
  reported <- lme4::VarCorr(fit)
  terms <- fixed$terms
  effects <- list()
  spread <- character()
  for (k in seq_along(labels)) {
    Z <- lme4::getME(fit, "Z")[, (starts[k] + 1):starts[k + 1], drop = FALSE]
    part <- random_part("b", names(labels)[k], labels[[k]], Z, lme4::findbars(formula(fit)), source)
    block <- cholesky_block(part$names, source)
    terms <- c(terms, part$terms)
    effects[[k]] <- effects_block(names(labels)[k], part$names, block$entry, reported[[k]])
    spread <- c(spread, block$names)
  }
  theta <- lme4::getME(fit, "theta")
  if (length(theta) != length(spread)) refuse("structured covariance matrices of lme4 are not supported")
  estimates <- setNames(c(theta * sigma(fit), lme4::fixef(fit)), c(spread, fixed$names))

  name <- sub("\\(.*", "", family(fit)$family)
  extra <- switch(name, gaussian = c(sd = sigma(fit)), Gamma = c(shape = sigma(fit)^-2),
                  inverse.gaussian = c(shape = sigma(fit)^-2), binomial = , poisson = NULL,
                  "Negative Binomial" = c(size = lme4::getME(fit, "glmer.nb.theta")),
                  refuse("the family ", name, " is not supported"))
  family <- list(name = switch(name, "Negative Binomial" = "nbinom2", name))
  if (length(extra)) {
    symbol <- new_symbol(source, if (name == "gaussian") "sigma" else names(extra))
    family$parameters <- setNames(list(symbol_text(symbol)), names(extra))
    estimates[symbol] <- extra
  }
  notes <- NULL
  if (lme4::isLMM(fit)) {
    covariance <- lmer_covariance(fit)
  } else {
    scale <- c(rep(sigma(fit), length(theta)), rep(1, ncol(X)))
    covariance <- NA * diag(length(estimates))  # glmer gives no standard error for the family's parameter
    covariance[seq_along(scale), seq_along(scale)] <- glmer_covariance(fit) * outer(scale, scale)
    if (sigma(fit) != 1) notes <- "the scale that lme4 multiplies the effects by is treated as known"
  }
  omits <- if (any(weights(fit) != 1, na.rm = TRUE)) (if (name == "binomial") "trials" else "prior weights")
  list(family = family, omits = omits, predictors = list(mean = terms), effects = effects, estimates = estimates,
       covariance = covariance, notes = notes, converged = fit@optinfo$conv$opt == 0 && !any(fit@optinfo$conv$lme4$code < 0))
}
