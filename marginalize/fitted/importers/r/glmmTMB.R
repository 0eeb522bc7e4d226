# ---- glmmTMB ----

shared_sd <- c("ar1", "homdiag", "homcs")

# One covariance structure: the parameters' names, an entry of the matrix, and the parameters as a function
# of glmmTMB's theta. Standard deviations leave the log scale, where one near zero has an error in the thousands.
tmb_block <- function(structure, effects, source) {
  size <- length(effects)
  if (structure == "us" || (size == 1 && structure == "diag")) {
    block <- cholesky_block(effects, source)
    block$from_theta <- function(theta) {
      upper <- diag(size)
      upper[upper.tri(upper)] <- theta[-seq_len(size)]
      L <- t(upper) * exp(theta[seq_len(size)]) / sqrt(colSums(upper^2))
      L[lower.tri(L, diag = TRUE)]
    }
    return(block)
  }
  floor <- 1 / (size - 1)
  correlation <- if (size > 1) switch(
    structure,
    cs = , homcs = function(theta, lag) bquote(plogis(.(theta)) * .(1 + floor) - .(floor)),
    ar1 = , hetar1 = function(theta, lag) bquote(.(theta)^.(lag) / sqrt(1 + .(theta)^2)^.(lag))
  )
  block <- structured_block(effects, structure %in% shared_sd, "theta", correlation, source)
  block$from_theta <- function(theta) c(exp(theta[seq_len(block$sds)]), theta[-seq_len(block$sds)])
  block
}

# The covariance matrix of each block. With full_cor = FALSE, glmmTMB reports only the standard deviations.
tmb_reported <- function(fit, component) {
  Map(function(G, shape) {
    size <- shape$blockSize
    if (length(G) == size^2 && !anyNA(G)) return(matrix(G, size))
    ifelse(diag(size) == 1, rep_len(attr(G, "stddev"), size)^2, NA)
  }, glmmTMB::VarCorr(fit)[[component]], fit$modelInfo$reStruc[[paste0(component, "ReStruc")]])
}

# The complex step gives the derivative of an analytic function to rounding error.
jacobian_of <- function(f, at) {
  vapply(seq_along(at), function(i) Im(f(at + 1e-30i * (seq_along(at) == i))) / 1e-30, at)
}

# Marks the entries of theta that have run off towards infinity, or have lost their meaning: "sd" for a standard
# deviation near zero, and "correlation" for those of a singular block.
tmb_boundary <- function(fit, component) {
  shapes <- fit$modelInfo$reStruc[[paste0(component, "ReStruc")]]
  as.character(unlist(Map(function(G, shape) {
    zero <- diag(G) < 1e-6
    if (names(shape$blockCode) %in% shared_sd) zero <- zero[1]
    singular <- any(zero) || (!anyNA(G) && rcond(cov2cor(G)) < 1e-4)
    c(ifelse(zero, "sd", ""), rep(if (singular) "correlation" else "", shape$blockNumTheta))[seq_len(shape$blockNumTheta)]
  }, tmb_reported(fit, component), shapes)))
}

# Near zero the Hessian in log(sd) says nothing of how large the sd may be. So this finds the sd at which the log
# likelihood has fallen by 2, which is two standard errors away, and gives the variance of log(sd) that matches.
vanished_variance <- function(fit, name, index) {
  par <- fit$fit$par
  place <- which(names(par) == name)[index]
  # Evaluating the objective moves the state that predict() starts from.
  state <- mget(c("last.par", "last.par.best", "value.best"), fit$obj$env)
  on.exit(list2env(state, fit$obj$env))
  fall <- function(log_sd) as.numeric(fit$obj$fn(replace(par, place, log_sd))) - fit$fit$objective - 2
  root <- tryCatch(uniroot(fall, c(-6, -2), extendInt = "upX", tol = 0.01, maxiter = 30)$root, error = function(error) NA)
  (exp(root - par[[place]]) / 2)^2
}

# With no extra zeros, or no overdispersion, a coefficient of that part runs off to infinity and has no normal
# distribution. It is held fixed, unless several run together: a combination of those may be well estimated.
adrift <- function(values, variances) {
  part <- rep(names(values), lengths(values))
  estimates <- unlist(values)
  lost <- part %in% c("betazi", "betad", "betadisp") & abs(estimates) > 10 & !(variances > 0 & variances < estimates^2)
  which(lost & ave(lost %in% TRUE, part, FUN = sum) == 1)
}

# The covariance of all parameters, in the order of unlist(values). Those that `map` fixes or ties are spelled out.
tmb_covariance <- function(fit, values) {
  size <- sum(lengths(values))
  restricted <- isTRUE(fit$modelInfo$REML)
  if (is.null(fit$sdr) || (restricted && !isTRUE(fit$sdr$pdHess))) return(NA * diag(size))
  estimated <- fit$sdr$cov.fixed
  if (restricted) {
    precision <- fit$sdr$jointPrecision
    kept <- which(rownames(precision) %in% names(values))
    unit <- Matrix::sparseMatrix(kept, seq_along(kept), x = 1, dims = c(nrow(precision), length(kept)))
    estimated <- as.matrix(Matrix::solve(precision, unit))[kept, , drop = FALSE]
    rownames(estimated) <- rownames(precision)[kept]
  }
  part <- rep(names(values), lengths(values))
  index <- unlist(lapply(names(values), function(name) {
    if (is.null(map <- fit$obj$env$map[[name]])) seq_along(values[[name]]) else as.integer(map)
  }))
  position <- mapply(function(name, index) which(rownames(estimated) == name)[index], part, index)
  boundary <- character(size)
  boundary[part == "theta"] <- tmb_boundary(fit, "cond")
  boundary[part == "thetazi"] <- tmb_boundary(fit, "zi")
  vanished <- which(boundary == "sd" & !is.na(position))
  free <- !is.na(position)
  kept <- !seq_len(nrow(estimated)) %in% position[c(vanished, adrift(values, diag(estimated)[position]))]
  if (!isTRUE(fit$sdr$pdHess) || !all(kept)) {
    hessian <- tryCatch(2 * solve(estimated, tol = 0), error = function(error) NA * estimated)
    estimated[] <- 0
    estimated[kept, kept] <- inverse_information(hessian[kept, kept, drop = FALSE], which(kept) %in% position[boundary != ""], 0)
  }
  for (i in vanished) estimated[position[i], position[i]] <- vanished_variance(fit, part[i], index[i])
  covariance <- 0 * diag(size)
  covariance[free, free] <- estimated[position[free], position[free]]
  covariance
}

# For each family: the name of its parameter here, and the power of sigma() that it equals.
tmb_families <- list(
  compois = NULL, t = NULL, lognormal = NULL, nbinom12 = NULL,  # of these the file holds only the mean
  binomial = NULL, poisson = NULL, truncated_poisson = NULL, gaussian = c(sd = 1), Gamma = c(shape = -2),
  nbinom2 = c(size = 1), truncated_nbinom2 = c(size = 1), nbinom1 = c(dispersion = 1),
  truncated_nbinom1 = c(dispersion = 1), beta = c(precision = 1), betabinomial = c(precision = 1),
  tweedie = c(dispersion = 1), genpois = c(dispersion = 1)
)

describe_glmmTMB <- function(fit, source) {
  name <- family(fit)$family
  if (!name %in% names(tmb_families)) refuse("the family ", name, " is not supported")
  info <- fit$modelInfo
  data <- fit$obj$env$data
  for (smooth in do.call(c, lapply(info$allForm[c("formula", "ziformula", "dispformula")], smooths_in))) {
    refuse("the penalised smooth ", shown(smooth), " is not supported: use ns() or bs()")
  }
  values <- fit$obj$env$parList(fit$fit$par, fit$fit$parfull)
  if (length(values$thetadisp)) refuse("random effects in the dispersion model are not supported")
  if (name == "t" && glmmTMB::family_params(fit) <= 1) refuse("the family t has no mean, as its df is at most 1")
  values <- values[!names(values) %in% c("b", "bzi", "bdisp")]
  symbols <- lapply(values, function(value) character(length(value)))
  covariance <- tmb_covariance(fit, values)
  jacobian <- diag(nrow(covariance))
  places <- split(seq_len(nrow(covariance)), rep(factor(names(values), names(values)), lengths(values)))
  predictors <- effects <- list()

  field <- function(...) data[[intersect(c(...), names(data))[1]]]  # the dispersion's fields have had two names
  fixed <- function(prefix, formula, X, sparse, offset, coefficients) {
    if (!length(X)) X <- sparse
    contrasts <- if (is.null(attr(X, "contrasts"))) info$contrasts else attr(X, "contrasts")
    part <- fixed_part(prefix, formula, X, contrasts, offset, NULL, source)
    symbols[[coefficients]] <<- part$names
    part$terms
  }
  random <- function(prefix, component, formula, Z, theta) {
    labels <- info$reTrms[[component]]$cnms
    terms <- list()
    column <- used <- 0
    for (k in seq_along(labels)) {
      shape <- info$reStruc[[paste0(component, "ReStruc")]][[k]]
      group <- names(labels)[k]
      structure <- names(shape$blockCode)
      if (!structure %in% c("us", "diag", "homdiag", "cs", "homcs", "ar1", "hetar1")) {
        refuse("the covariance structure ", structure, "() of ", group, " is not supported")
      }
      columns <- column + seq_len(shape$blockReps * shape$blockSize)
      own <- used + seq_len(shape$blockNumTheta)
      part <- random_part(prefix, group, labels[[k]], Z[, columns, drop = FALSE], bars_in(formula), source)
      block <- tmb_block(structure, part$names, source)
      place <- places[[theta]][own]
      jacobian[place, place] <<- jacobian_of(block$from_theta, values[[theta]][own])
      values[[theta]][own] <<- block$from_theta(values[[theta]][own])
      symbols[[theta]][own[seq_along(block$names)]] <<- block$names
      reported <- tmb_reported(fit, component)[[k]]
      effects <<- c(effects, list(effects_block(group, part$names, block$entry, reported)))
      terms <- c(terms, part$terms)
      column <- max(columns)
      used <- max(own)
    }
    terms
  }
  forms <- info$allForm
  predictors$mean <- c(fixed("beta", forms$formula, data$X, data$XS, data$offset, "beta"),
                       random("b", "cond", forms$formula, data$Z, "theta"))
  if (length(values$betazi) || length(values$thetazi)) {
    predictors$zero <- c(fixed("zero", forms$ziformula, data$Xzi, data$XziS, data$zioffset, "betazi"),
                         random("b_zero", "zi", forms$ziformula, data$Zzi, "thetazi"))
  }
  family <- list(name = name)
  if (!is.null(power <- tmb_families[[name]])) {
    coefficients <- intersect(c("betad", "betadisp"), names(values))
    X <- field("Xd", "Xdisp")
    offset <- field("doffset", "dispoffset")
    formula <- if (shown(forms$dispformula) == "~0") ~1 else forms$dispformula
    predictors$dispersion <- fixed("dispersion", formula, X, field("XdS", "XdispS"), offset, coefficients)
    rate <- dispersion_rate(fit, coefficients)
    family$parameters[[names(power)]] <- sprintf("exp(%s*dispersion)", number_text(rate * power))
  }
  if (name == "tweedie") {
    shape <- intersect(c("psi", "thetaf"), names(values))
    symbols[[shape]] <- new_symbol(source, "psi")
    family$parameters$power <- sprintf("1 + plogis(%s)", symbols[[shape]])
  }
  named <- unlist(symbols) != ""
  omits <- c(if (any(data$size > 1)) "trials", if (any(data$weights != 1)) "prior weights",
             if (name == "betabinomial") "the overdispersion between trials")
  list(family = family, link = family(fit), omits = omits, predictors = predictors, effects = effects,
       factors = c(as.list(info$reTrms$cond$flist), as.list(info$reTrms$zi$flist)),
       method = if (isTRUE(info$REML)) "restricted maximum likelihood" else likelihood_method(1),
       estimates = setNames(unlist(values), unlist(symbols))[named],
       covariance = carried(covariance, jacobian)[named, named, drop = FALSE],
       notes = if (fit$fit$convergence != 0) not_converged)
}

smooths_in <- function(expr) {
  if (head_of(expr) %in% c("s", "t2", "te", "ti")) return(list(expr))
  if (is.call(expr)) do.call(c, lapply(as.list(expr)[-1], smooths_in))
}

# sigma() is exp(rate * the dispersion predictor), with a rate that depends on the family and has changed
# between versions. So it is read off sigma() itself, for a copy of the fit whose predictor is 1.
dispersion_rate <- function(fit, coefficients) {
  probe <- fit
  probe$obj <- list(env = list(parList = function(...) setNames(list(1), coefficients)))
  probe$modelInfo$allForm$dispformula <- ~1
  rate <- round(log(sigma(probe)), 10)
  if (!isTRUE(rate %in% c(-0.5, 0.5, 1))) refuse("the dispersion of this version of glmmTMB cannot be read")
  rate
}
