# ---- The file ----

not_converged <- "the fitter did not converge"

likelihood_method <- function(nodes) {
  if (nodes == 0) return("Laplace's approximation with the coefficients profiled out")
  if (nodes == 1) return("maximum likelihood with Laplace's approximation")
  sprintf("maximum likelihood with %d-point %sGauss-Hermite quadrature", abs(as.integer(nodes)), if (nodes > 0) "adaptive " else "")
}

# The left side of the formula. Where that is a factor of a binomial model, the text says which levels are successes.
response_text <- function(fit, family) {
  left <- formula(fit)[[2]]
  value <- model.frame(fit)[[1]]
  if (!family %in% c("binomial", "betabinomial") || !is.factor(value)) return(shown(left))
  shown(if (nlevels(value) == 2) call("==", left, levels(value)[2]) else call("!=", left, levels(value)[1]))
}

# Rows made up from each covariate's range or levels alone, so that the file holds no row of the data.
# Square roots of the primes give strides that combine the covariates independently, without using R's seed.
made_up_rows <- function(covariates, size = 2000) {
  primes <- 2
  for (n in 3:20000) if (length(primes) < length(covariates) && all(n %% primes > 0)) primes <- c(primes, n)
  made <- list(used = seq_len(size), symbols = list(), values = list())
  for (k in seq_along(covariates)) {
    name <- names(covariates)[k]
    levels <- covariates[[k]]$levels
    ends <- covariates[[k]]$range
    choices <- if (is.null(levels)) unique(pmin(pmax(pretty(ends, 40), ends[1]), ends[2])) else levels
    value <- choices[1 + floor((made$used * sqrt(primes[k])) %% 1 * length(choices))]
    made$values[[name]] <- value
    if (!is.null(ends)) made$symbols[[name]] <- as.numeric(value)
    made$symbols[sprintf("%s[%s]", name, levels)] <- lapply(levels, function(level) as.numeric(value == level))
  }
  made
}

# The few of those rows on which a covariate or a column has its least or greatest value, and five more.
check_rows <- function(made, terms) {
  ends <- function(values) {
    values[!is.finite(values)] <- NA
    c(which.min(values), which.max(values))
  }
  columns <- lapply(terms, function(term) column_values(term$column, made))
  sort(unique(c(1:5, unlist(lapply(c(columns, made$symbols), ends)))))
}

export <- function(fit, path, data = NULL, units = NULL) {
  package <- if (isS4(fit) && methods::is(fit, "merMod")) "lme4" else switch(class(fit)[1], glmmTMB = "glmmTMB", clmm = "ordinal")
  if (is.null(package)) refuse("expected a fit from lme4, glmmTMB or ordinal::clmm, got ", class(fit)[1])
  loadNamespace(package)
  describe <- switch(package, lme4 = describe_lme4, glmmTMB = describe_glmmTMB, ordinal = describe_ordinal)
  source <- NULL
  from <- function(found) describe(fit, source <<- found)
  # Where the data are gone or have changed, the fit's own frame may hold enough. Every row is checked either way.
  model <- tryCatch(from(data_source(fit, data)), error = function(first) {
    tryCatch(from(frame_source(fit)), error = function(second) stop(first))
  })
  if (!all(is.finite(model$estimates))) refuse("the estimate of ", names(which(!is.finite(model$estimates)))[1], " is not a number")
  made <- made_up_rows(source$covariates)
  rows <- check_rows(made, do.call(c, unname(model$predictors)))
  written <- function(term) {
    list(name = term$name, multiplier = term$multiplier, column = formula_text(term$column),
         check = I(column_values(term$column, made)[rows]))
  }
  covariate <- function(name, own) {
    c(list(name = name), lapply(own[intersect(c("range", "levels"), names(own))], I), list(check = I(made$values[[name]][rows])))
  }
  restriction <- function(name, expr) list(name = name, zero = formula_text(expr))
  # A link that the user wrote has a name too, so the reader checks its values.
  at <- c(0.25, 0.5, 1.5)
  text <- json(list(
    format = "marginalize fit",
    version = 2,
    source = sprintf("%s %s, %s: %s", package, utils::packageVersion(package), model$method, shown(formula(fit))),
    response = response_text(fit, model$family$name),
    units = units,
    notes = I(as.character(model$notes)),
    family = model$family,
    omits = I(as.character(model$omits)),
    link = list(name = model$link$link, at = I(at), check = I(model$link$linkinv(at))),
    covariates = unname(Map(covariate, names(source$covariates), source$covariates)),
    restrictions = unname(Map(restriction, names(source$restrictions), source$restrictions)),
    predictors = lapply(model$predictors, lapply, written),
    effects = model$effects,
    groups = describe_groups(model$factors),
    parameters = list(names = I(names(model$estimates)), estimates = I(unname(model$estimates)),
                      covariance = model$covariance, satterthwaite = model$satterthwaite)
  ))
  # Renamed into place, so that a failure leaves an earlier file whole.
  draft <- tempfile("fit", dirname(path))
  on.exit(unlink(draft))
  writeLines(text, draft, useBytes = TRUE)
  if (!file.rename(draft, path)) refuse("cannot write ", path)
  invisible(path)
}
