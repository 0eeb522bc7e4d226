# ---- The effects: their covariance, and the factors that group them ----

# A covariance matrix as L L', where the entries of L are the parameters, column by column. Their signs are
# free, so a normal distribution for them never leaves the parameter space.
cholesky_block <- function(effects, source) {
  size <- length(effects)
  stem <- sub("^b_", "", effects[1])
  cells <- which(lower.tri(diag(size), diag = TRUE), arr.ind = TRUE)
  names <- apply(cells, 1, function(cell) new_symbol(source, if (size == 1) c("sd", stem) else c("chol", stem, cell)))
  L <- matrix("", size, size)
  L[cells] <- names
  entry <- function(i, j) sum_of(lapply(seq_len(min(i, j)), function(k) call("*", as.name(L[i, k]), as.name(L[j, k]))))
  list(names = names, entry = entry)
}

# Standard deviations, which may be one `shared` by all, and one parameter for the correlations.
# `correlation(parameter, lag)` is an expression, and NULL stands for independent effects.
structured_block <- function(effects, shared, prefix, correlation, source) {
  stems <- sub("^b_", "", effects)
  sds <- vapply(if (shared) stems[1] else stems, function(stem) new_symbol(source, "sd", stem), "", USE.NAMES = FALSE)
  parameter <- if (!is.null(correlation)) new_symbol(source, prefix, stems[1])
  sd <- lapply(rep_len(sds, length(effects)), as.name)
  between <- function(lag) if (lag == 0) 1 else if (is.null(correlation)) 0 else correlation(as.name(parameter), lag)
  list(names = c(sds, parameter), sds = length(sds), entry = function(i, j) product_of(list(sd[[i]], sd[[j]], between(i - j))))
}

# A block of the file, with the covariance that the fitter reports for the reader to check.
effects_block <- function(group, effects, entry, reported) {
  size <- length(effects)
  text <- Vectorize(function(i, j) formula_text(entry(max(i, j), min(i, j))))
  list(group = group, names = I(effects), covariance = outer(1:size, 1:size, text), check = matrix(reported, size, size))
}

# How the grouping factors lie within each other on the rows of the fit. No label is kept.
describe_groups <- function(factors) {
  codes <- lapply(factors[!duplicated(names(factors))], function(factor) as.integer(factor(factor)))
  unname(Map(function(name, own) {
    holds <- vapply(codes, function(other) all(other == other[match(own, own)]), NA)
    list(name = name, within = I(setdiff(names(codes)[holds], name)), per_row = !anyDuplicated(own))
  }, names(codes), codes))
}

# Twice the inverse Hessian of a deviance, or NA where the fit is at no minimum. A singular covariance matrix of
# effects can leave it flat in a combination of the parameters marked `boundary`. Those are then left out, and
# each gets the variance that its `own` curvature gives.
inverse_information <- function(hessian, boundary, own = diag(hessian)) {
  for (free in list(rep(TRUE, length(boundary)), !boundary)) {
    root <- tryCatch(chol(hessian[free, free, drop = FALSE]), error = function(error) NULL)
    if (!any(free) || (!is.null(root) && all(is.finite(root)))) {
      covariance <- diag(ifelse(is.finite(own) & own > 0, 2 / own, 0), length(boundary))
      if (any(free)) covariance[free, free] <- 2 * chol2inv(root)
      return(covariance)
    }
  }
  NA * diag(length(boundary))
}

# The covariance after a change of parameters. What is unknown spreads only to the entries that depend on it.
carried <- function(covariance, jacobian) {
  unknown <- abs(jacobian) %*% is.na(covariance) %*% t(abs(jacobian)) > 0
  replace(jacobian %*% replace(covariance, is.na(covariance), 0) %*% t(jacobian), unknown, NA)
}
