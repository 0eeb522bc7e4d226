# ---- ordinal ----

clmm_link <- function(name) {
  list(link = name, linkinv = switch(name, logit = plogis, probit = pnorm, cauchit = pcauchy, loglog = ordinal::pgumbel,
                                     cloglog = function(eta) ordinal::pgumbel(eta, max = FALSE)))
}

# The link that gives the fit's own probability of each row's category, which also checks the whole predictor.
# With a single random intercept, clmm fits loglog when it is asked for cloglog, and the reverse.
fitted_link <- function(fit, predictor, frame) {
  category <- as.integer(frame[[1]])
  cuts <- c(-Inf, fit$Theta, Inf)
  for (name in c(fit$link, switch(fit$link, cloglog = "loglog", loglog = "cloglog"))) {
    below <- function(cut) ifelse(is.finite(cut), clmm_link(name)$linkinv(cut - predictor), cut > 0)
    if (isTRUE(max(abs(below(cuts[category + 1]) - below(cuts[category]) - fit$fitted.values)) < 1e-4)) return(name)
  }
  refuse("the fitted probabilities of this clmm cannot be reproduced")
}

# In the order of the thresholds, the coefficients, and for each term the diagonal of its Cholesky factor and then
# the rest. clmm leaves a standard deviation of zero out of its Hessian, so that one's uncertainty is unknown.
clmm_covariance <- function(fit) {
  names <- c(names(fit$coefficients), paste0("ST", seq_len(fit$dims$nSTpar)))
  covariance <- NA * diag(length(names))
  if (is.null(fit$Hessian)) return(covariance)
  # A single random intercept has an algorithm of its own, which works in log(sd).
  logged <- is.null(fit$Zt)
  kept <- seq_len(nrow(fit$Hessian) - (logged && fit$ST[[1]][1] < 1e-3))
  places <- match(rownames(fit$Hessian)[kept], names)
  covariance[places, places] <- inverse_information(2 * fit$Hessian[kept, kept, drop = FALSE], logical(length(kept)))
  carried(covariance, diag(replace(rep(1, length(names)), length(names), if (logged) fit$ST[[1]][1] else 1)))
}

describe_ordinal <- function(fit, source) {
  frame <- source$frame
  X <- model.matrix(fit$terms, frame, fit$contrasts)[, c("(Intercept)", names(fit$beta)), drop = FALSE]
  offset <- if (is.null(model.offset(frame))) numeric(nrow(X)) else model.offset(frame)
  fixed <- fixed_part("beta", formula(fit), X, fit$contrasts, offset, getCall(fit)$offset, source)
  terms <- fixed$terms[-1]  # the thresholds take the place of the intercept
  thresholds <- vapply(names(fit$alpha), function(name) new_symbol(source, "cut", name), "", USE.NAMES = FALSE)
  cuts <- apply(fit$tJac, 1, function(weights) formula_text(combination(weights, lapply(thresholds, as.name))))
  estimates <- setNames(c(fit$alpha, fit$beta), c(thresholds, fixed$names[-1]))
  bars <- bars_in(formula(fit))
  designs <- lapply(bars, function(bar) model.matrix(terms(eval(call("~", bar[[2]]), source$scope)), frame))
  effects <- list()
  counted <- if (is.null(model.weights(frame))) TRUE else model.weights(frame) > 0
  predictor <- (drop(X[, -1, drop = FALSE] %*% fit$beta) + offset)[counted]
  modes <- split(as.numeric(fit$ranef), rep(seq_along(fit$ST), fit$dims$nlev.re * fit$dims$qi))
  for (k in seq_along(fit$ST)) {
    L <- fit$ST[[k]]
    group <- names(fit$dims$nlev.re)[k]
    labels <- if (is.null(colnames(L))) "(Intercept)" else colnames(L)
    Z <- Find(function(Z) identical(colnames(Z), labels), designs)
    part <- random_part("b", group, labels, Z, bars, source)
    own <- matrix(modes[[k]], ncol = ncol(Z))[as.integer(fit$gfList[[group]]), , drop = FALSE]
    predictor <- predictor + rowSums(Z[counted, , drop = FALSE] * own)
    block <- cholesky_block(part$names, source)
    lower <- lower.tri(L, diag = TRUE)
    diagonal_first <- order(row(L)[lower] != col(L)[lower])
    estimates[block$names[diagonal_first]] <- L[lower][diagonal_first]
    effects[[k]] <- effects_block(group, part$names, block$entry, ordinal::VarCorr(fit)[[k]])
    terms <- c(terms, part$terms)
  }
  family <- list(name = "ordinal", parameters = list(cuts = I(unname(cuts))), categories = I(fit$y.levels))
  converged <- fit$optRes$convergence == 0 || identical(fit$control$method, "ucminf") && fit$optRes$convergence %in% 1:2
  link <- fitted_link(fit, predictor, frame[counted, , drop = FALSE])
  swapped <- if (link != fit$link) sprintf("clmm was asked for the %s link, but its estimates are those of %s, which is used", fit$link, link)
  list(family = family, link = clmm_link(link), omits = if (any(model.weights(frame) != 1)) "prior weights",
       predictors = list(mean = terms), effects = effects, factors = fit$gfList, method = likelihood_method(fit$nAGQ),
       estimates = estimates, covariance = clmm_covariance(fit), notes = c(swapped, if (!converged) not_converged))
}
