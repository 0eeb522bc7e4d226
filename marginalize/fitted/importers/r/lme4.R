# ---- lme4 ----

# NA where a step leaves the parameter space, as from a correlation of 1.
central_hessian <- function(deviance, at, steps) {
  f <- function(at) tryCatch(suppressWarnings(deviance(at)), error = function(error) NA)
  hessian <- diag(length(at))
  for (i in seq_along(at)) for (j in seq_len(i)) {
    a <- steps * (seq_along(at) == i)
    b <- steps * (seq_along(at) == j)
    difference <- f(at + a + b) - f(at + a - b) - f(at - a + b) + f(at - a - b)
    hessian[i, j] <- hessian[j, i] <- difference / (4 * steps[i] * steps[j])
  }
  hessian
}

# The parameters in which lme4 optimises one term: a Cholesky factor, or from version 2 also standard deviations and
# a correlation. With their names and the matrix's `entry` come their values `par` and
#   scaled    whether each is relative to sigma
#   units     the size at which each adds about 1 to the predictor's standard deviation
#   boundary  whether the matrix is singular in it, by lme4's own tolerance
#   theta     the entries of the relative covariance factor, as a function of the parameters
lme4_block <- function(structure, theta, effects, squares, source) {
  size <- length(effects)
  kind <- if (is.null(structure) || size == 1) "us" else sub("Covariance.", "", class(structure)[1], fixed = TRUE)
  if (kind == "us") {
    cells <- which(lower.tri(diag(size), diag = TRUE), arr.ind = TRUE)
    return(c(cholesky_block(effects, source), list(
      par = theta, scaled = rep(TRUE, length(theta)), units = squares[cells[, 1]]^-0.5, theta = identity,
      boundary = (theta[cells[, 1] == cells[, 2]] < 1e-4)[cells[, 2]]
    )))
  }
  correlation <- switch(kind, diag = NULL, cs = function(rho, lag) rho, ar1 = function(rho, lag) call("^", rho, lag),
                        refuse("the covariance structure ", kind, "() is not supported"))
  block <- structured_block(effects, structure@hom, "cor", correlation, source)
  par <- lme4::getPar(structure)
  scaled <- seq_along(par) <= block$sds
  edge <- pmin(par - lme4::getLower(structure), lme4::getUpper(structure) - par) < 1e-4
  c(block, list(
    par = par, scaled = scaled, units = c(if (structure@hom) sum(squares) else squares, 1)[seq_along(par)]^-0.5,
    boundary = edge | (!scaled & any(edge)), theta = function(par) lme4::getTheta(lme4::setPar(structure, par))
  ))
}

# The blocks of all terms as one.
joined <- function(blocks) {
  all <- sapply(c("names", "par", "scaled", "units", "boundary"), simplify = FALSE,
                function(field) unname(unlist(lapply(blocks, `[[`, field))))
  term <- rep(seq_along(blocks), lengths(lapply(blocks, `[[`, "par")))
  all$theta <- function(par) unlist(Map(function(block, own) block$theta(own), blocks, split(par, term)))
  all
}

# lmer stores no covariance for its variance parameters, so it comes from the Hessian of the (restricted) deviance
# in them and sigma. They are asymptotically independent of the coefficients. The result is in the order of
# `spread`, the coefficients and sigma. `derivatives` are those of the coefficients' covariance, for Satterthwaite.
lmer_covariance <- function(fit, spread) {
  root <- sqrt(fit@resp$weights)
  X <- lme4::getME(fit, "X") * root
  Zt <- lme4::getME(fit, "Zt") %*% Matrix::Diagonal(x = root)
  y <- (lme4::getME(fit, "y") - lme4::getME(fit, "offset")) * root - drop(X %*% fit@beta)
  Lambdat <- lme4::getME(fit, "Lambdat")
  index <- lme4::getME(fit, "Lind")
  restricted <- lme4::isREML(fit)
  ZZ <- Matrix::tcrossprod(Zt)
  ZD <- Zt %*% cbind(X, y)
  DD <- crossprod(cbind(X, y))
  last <- ncol(DD)
  whitened <- function(at) {
    sigma <- at[length(at)]
    Lambdat@x <- spread$theta(at[-length(at)] / sigma^spread$scaled)[index]
    inner <- Matrix::forceSymmetric(Lambdat %*% ZZ %*% Matrix::t(Lambdat)) + Matrix::Diagonal(nrow(ZZ))
    right <- Lambdat %*% ZD
    R <- chol(DD - as.matrix(Matrix::crossprod(right, Matrix::solve(inner, right))))
    list(sigma = sigma, inner = inner, R = R)
  }
  deviance <- function(at) with(whitened(at), {
    as.numeric(Matrix::determinant(inner)$modulus) + restricted * 2 * sum(log(diag(R)[-last])) +
      2 * (length(y) - restricted * ncol(X)) * log(sigma) + (R[last, last] / sigma)^2
  })
  of_coefficients <- function(at) with(whitened(at), sigma^2 * chol2inv(R, last - 1))
  scale <- sigma(fit)^c(spread$scaled, TRUE)
  at <- c(spread$par, 1) * scale
  steps <- 1e-3 * pmax(abs(at), 0.3 * scale * c(spread$units, 1))
  own <- c(seq_along(spread$par), length(at) + ncol(X))
  covariance <- 0 * diag(length(at) + ncol(X))
  covariance[own, own] <- inverse_information(central_hessian(deviance, at, steps), c(spread$boundary, FALSE))
  if (!ncol(X)) return(list(covariance = covariance))
  covariance[-own, -own] <- of_coefficients(at)
  rate <- function(i) {
    step <- steps / 10 * (seq_along(at) == i)
    if (identical(covariance[own[i], own[i]], 0)) return(0 * diag(ncol(X)))
    (of_coefficients(at + step) - of_coefficients(at - step)) / (2 * step[i])
  }
  list(covariance = covariance, derivatives = lapply(seq_along(at), rate))
}

# In the order of `spread`, then the coefficients. vcov() leaves the first out, but the Hessian covers both.
glmer_covariance <- function(fit, spread) {
  if (fit@devcomp$dims[["nAGQ"]] == 0) return(profiled_covariance(fit, spread))
  hessian <- fit@optinfo$derivs$Hessian
  if (is.null(hessian)) {
    steps <- 1e-2 * c(spread$units, 1 / sqrt(colMeans(lme4::getME(fit, "X")^2)))
    hessian <- central_hessian(deviance_of(fit), c(spread$par, fit@beta), steps)
  }
  inverse_information(hessian, c(spread$boundary, logical(length(fit@beta))))
}

# The deviance function writes into the vectors it is given, so it gets a copy of the fit.
deviance_of <- function(fit) {
  deviance <- lme4::getME(unserialize(serialize(fit, NULL)), "devfun")
  environment(deviance)$tolPwrss <- 1e-12
  deviance
}

# With nAGQ = 0 the coefficients are a function of the variance parameters, with derivative J, and vcov() holds
# those fixed. If they have covariance S, the coefficients have vcov() + J S J', and covariance J S with them.
profiled_covariance <- function(fit, spread) {
  deviance <- deviance_of(fit)
  par <- spread$par
  steps <- 1e-2 * spread$units
  variances <- inverse_information(central_hessian(deviance, par, steps), spread$boundary)
  coefficients <- function(at) {
    deviance(at)
    environment(deviance)$pp$beta(1)
  }
  rate <- function(i) {
    step <- steps * (seq_along(par) == i)
    if (identical(variances[i, i], 0)) return(0 * fit@beta)
    (coefficients(par + step) - coefficients(par - step)) / (2 * steps[i])
  }
  covariance <- carried(variances, rbind(diag(length(par)), do.call(cbind, lapply(seq_along(par), rate))))
  own <- -seq_along(par)
  covariance[own, own] <- covariance[own, own] + chol2inv(lme4::getME(fit, "RX"))
  covariance
}

# Under autoscale, lme4 works with standardised columns. This matrix takes their coefficients to those of the raw ones.
unscaling <- function(X) {
  map <- diag(ncol(X))
  if (is.null(scale <- attr(X, "scaled:scale"))) return(map)
  if (colnames(X)[1] != "(Intercept)") refuse("autoscale without an intercept fits another model than the formula's")
  scaled <- match(names(scale), colnames(X))
  map[cbind(scaled, scaled)] <- 1 / scale
  map[1, scaled] <- -attr(X, "scaled:center") / scale
  map
}

# With a scale to estimate, glmer's variance of the effects is far off, with or without its factor sigma.
refuse_estimated_scale <- function(fit) {
  family <- family(fit)
  same <- family$family != "inverse.gaussian"
  given <- as.list(getCall(fit))
  call <- as.call(c(quote(glmmTMB::glmmTMB), formula(fit), given[intersect(c("data", "weights", "offset", "subset", "contrasts"), names(given))],
                    family = call(if (same) family$family else "Gamma", link = if (family$link == "1/mu^2") "log" else family$link)))
  refuse("glmer's variance of the effects cannot be trusted for the ", family$family, " family, and every population ",
         "mean depends on it. ", if (same) "Fit the same model with" else "Of the families of glmmTMB, the nearest is",
         "\n  ", shown(call))
}

# The code of lme4's checks can be positive for a fit that failed, so its messages are what counts.
lme4_notes <- function(fit) {
  messages <- unlist(c(fit@optinfo$conv$lme4$messages, fit@optinfo$warnings))
  messages <- unique(trimws(sub("\n.*", "", messages[!grepl("isSingular", messages)])))
  c(if (fit@optinfo$conv$opt != 0) not_converged, sprintf("lme4 warned: %s", messages))
}

describe_lme4 <- function(fit, source) {
  if (lme4::isNLMM(fit)) refuse("nlmer fits are not supported")
  name <- sub("\\(.*", "", family(fit)$family)
  linear <- lme4::isLMM(fit)
  if (!linear && name %in% c("gaussian", "Gamma", "inverse.gaussian")) refuse_estimated_scale(fit)
  extra <- switch(name, gaussian = c(sd = sigma(fit)), binomial = , poisson = NULL,
                  "Negative Binomial" = c(size = lme4::getME(fit, "glmer.nb.theta")),
                  refuse("the family ", name, " is not supported"))
  X <- lme4::getME(fit, "X")
  map <- unscaling(X)
  raw <- if (is.null(attr(X, "scaled:scale"))) X else model.matrix(fit)
  contrasts <- if (is.null(attr(X, "contrasts"))) eval(getCall(fit)$contrasts, source$scope) else attr(X, "contrasts")
  fixed <- fixed_part("beta", formula(fit), raw, contrasts, lme4::getME(fit, "offset"), getCall(fit)$offset, source)
  labels <- lme4::getME(fit, "cnms")
  starts <- lme4::getME(fit, "Gp")
  structures <- if ("getReCovs" %in% getNamespaceExports("lme4")) lme4::getReCovs(fit)
  widths <- if (is.null(structures)) choose(lengths(labels) + 1, 2) else vapply(structures, lme4::getThetaLength, 0)
  thetas <- split(fit@theta, rep(seq_along(labels), widths))
  terms <- fixed$terms
  blocks <- effects <- list()
  for (k in seq_along(labels)) {
    Z <- lme4::getME(fit, "Z")[, (starts[k] + 1):starts[k + 1], drop = FALSE]
    part <- random_part("b", names(labels)[k], labels[[k]], Z, bars_in(formula(fit)), source)
    squares <- rowSums(matrix(Matrix::colSums(Z^2), length(labels[[k]]))) / nrow(Z)
    blocks[[k]] <- lme4_block(structures[[k]], thetas[[k]], part$names, squares, source)
    effects[[k]] <- effects_block(names(labels)[k], part$names, blocks[[k]]$entry, lme4::VarCorr(fit)[[k]])
    terms <- c(terms, part$terms)
  }
  spread <- joined(blocks)
  estimates <- setNames(c(spread$par * sigma(fit)^spread$scaled, map %*% fit@beta), c(spread$names, fixed$names))
  family <- list(name = switch(name, "Negative Binomial" = "nbinom2", name))
  if (length(extra)) {
    symbol <- new_symbol(source, if (linear) "sigma" else names(extra))
    family$parameters <- setNames(list(symbol_text(symbol)), names(extra))
    estimates[symbol] <- extra
  }
  found <- if (linear) lmer_covariance(fit, spread) else list(covariance = glmer_covariance(fit, spread))
  covariance <- NA * diag(length(estimates))  # glmer.nb gives no standard error for its size
  covariance[seq_len(nrow(found$covariance)), seq_len(nrow(found$covariance))] <- found$covariance
  jacobian <- diag(length(estimates))
  coefficients <- length(spread$par) + seq_len(ncol(X))
  jacobian[coefficients, coefficients] <- map
  satterthwaite <- if (length(found$derivatives)) list(
    coefficients = I(fixed$names),
    derivatives = setNames(lapply(found$derivatives, carried, map), names(estimates)[-coefficients])
  )
  method <- if (!linear) likelihood_method(fit@devcomp$dims[["nAGQ"]]) else paste0(if (lme4::isREML(fit)) "restricted ", "maximum likelihood")
  omits <- if (any(fit@resp$weights != 1)) (if (name == "binomial") "trials" else "prior weights")
  list(family = family, link = family(fit), omits = omits, predictors = list(mean = terms), effects = effects,
       factors = as.list(lme4::getME(fit, "flist")), method = method, estimates = estimates,
       covariance = carried(covariance, jacobian), satterthwaite = satterthwaite, notes = lme4_notes(fit))
}
