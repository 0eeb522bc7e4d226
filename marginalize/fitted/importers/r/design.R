# ---- Design matrices, column by column ----

agrees <- function(got, want) {
  length(got) %in% c(1, length(want)) && isTRUE(all(abs(got - want) <= 1e-10 * max(abs(want))))
}

# Every column of model.matrix(formula), as an expression, under R's own name for it.
design_columns <- function(formula, contrasts, source) {
  terms <- delete.response(terms(formula, data = source$frame))
  variables <- as.list(attr(terms, "variables"))[-1]
  frame <- source$frame
  matrix <- suppressWarnings(model.matrix(terms, frame, contrasts))
  coding <- attr(terms, "factors")
  columns <- if (attr(terms, "intercept")) list(1)
  if (!length(coding)) return(setNames(as.list(columns), colnames(matrix)))
  keys <- vapply(variables, function(variable) if (is.symbol(variable)) as.character(variable) else shown(variable), "")
  values <- lapply(keys, function(key) frame[[key]])
  categorical <- vapply(values, is_categorical, NA)
  # Without an intercept, the first factor of the formula gets a column for every level.
  if (!attr(terms, "intercept")) coding[utils::head(which(coding > 0 & categorical), 1)] <- 2
  coded <- function(i, code) {
    if (!categorical[i]) return(numeric_columns(variables[[i]], source))
    value <- if (is.logical(values[[i]])) factor(values[[i]], c(FALSE, TRUE)) else as.factor(values[[i]])
    indicators <- level_indicators(variables[[i]], levels(value), source)
    if (code == 2) return(indicators)
    attr(value, "contrasts") <- attr(matrix, "contrasts")[[keys[i]]]
    weights <- stats::contrasts(value)
    lapply(seq_len(ncol(weights)), function(j) combination(weights[, j], indicators))
  }
  for (term in seq_len(ncol(coding))) {
    parts <- lapply(which(coding[, term] > 0), function(i) coded(i, coding[i, term]))
    cells <- expand.grid(lapply(parts, seq_along))
    for (i in seq_len(nrow(cells))) {
      columns <- c(columns, list(product_of(Map(function(part, j) part[[j]], parts, cells[i, ]))))
    }
  }
  if (length(columns) != ncol(matrix)) cannot(formula)
  setNames(columns, colnames(matrix))
}

column_values <- function(column, source) {
  rep_len(as.numeric(suppressWarnings(eval(column, source$symbols, asNamespace("stats")))), length(source$used))
}

# One term of a predictor, checked on every row against the column that the fitter itself used.
design_term <- function(name, multiplier, column, fitted, source) {
  if (is.null(column) || !agrees(column_values(column, source), fitted)) {
    refuse("the column ", name, " cannot be reproduced from the data; if they have changed since the fit, ",
           "pass the original as `data`")
  }
  list(name = name, multiplier = multiplier, column = column)
}

# A name for a parameter or an effect that no covariate or earlier symbol has.
new_symbol <- function(source, ...) {
  name <- gsub("(Intercept)", "Intercept", gsub("[`\n]", "", paste(c(...), collapse = "_")), fixed = TRUE)
  taken <- c(names(source$frame), all.vars(terms(source$frame)), source$names)
  while (name %in% taken) name <- paste0(name, "_")
  source$names <- c(source$names, name)
  name
}

# The fixed part of a predictor: its coefficients' names, and its terms with the offset.
fixed_part <- function(prefix, formula, X, contrasts, offset, offset_argument, source) {
  X <- as.matrix(X)
  columns <- design_columns(formula, contrasts, source)
  # By position among equal names: factor a with level b1 and factor ab with level 1 both give ab1.
  kept <- match(make.unique(as.character(colnames(X))), make.unique(as.character(names(columns))))
  names <- vapply(colnames(X), function(name) new_symbol(source, prefix, name), "", USE.NAMES = FALSE)
  terms <- lapply(seq_along(kept), function(j) design_term(colnames(X)[j], names[j], columns[[kept[j]]], X[, j], source))
  # A column dropped for rank is a combination of the others. A row that breaks that tie is not estimable.
  for (j in setdiff(seq_along(columns), kept)) {
    weights <- qr.coef(qr(X), column_values(columns[[j]], source))
    weights[is.na(weights) | abs(weights) < 1e-10] <- 0
    source$restrictions[[names(columns)[j]]] <- call("-", columns[[j]], combination(signif(weights, 12), columns[kept]))
  }
  described <- terms(formula, data = source$frame)
  offsets <- c(as.list(attr(described, "variables"))[-1][attr(described, "offset")], offset_argument)
  if (length(offsets) || any(offset != 0)) {
    total <- sum_of(lapply(offsets, function(expr) numeric_columns(expr, source)[[1]]))
    terms <- c(terms, list(design_term("offset", NULL, total, offset, source)))
  }
  list(names = names, terms = terms)
}

# The terms of one block of effects. `Z` holds the block's columns: for each cluster, one for each effect.
random_part <- function(prefix, group, labels, Z, bars, source) {
  size <- length(labels)
  fitted <- lapply(seq_len(size), function(j) Matrix::rowSums(Z[, seq(j, ncol(Z), size), drop = FALSE]))
  candidates <- lapply(bars, function(bar) design_columns(eval(call("~", bar[[2]]), source$scope), NULL, source))
  matches <- function(columns) {
    identical(names(columns), labels) && all(mapply(agrees, lapply(columns, column_values, source), fitted))
  }
  columns <- Find(matches, candidates)
  if (is.null(columns)) refuse("the effects (", toString(labels), " | ", group, ") cannot be reproduced from the data")
  symbol <- function(label) new_symbol(source, prefix, group, setdiff(label, "(Intercept)"))
  names <- vapply(labels, symbol, "", USE.NAMES = FALSE)
  term <- function(j) design_term(paste(labels[j], "|", group), names[j], columns[[j]], fitted[[j]], source)
  terms <- lapply(seq_len(size), term)
  list(names = names, terms = terms)
}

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

# A block of the file, with the covariance that the fitter reports for the reader to check.
effects_block <- function(group, effects, entry, reported) {
  size <- length(effects)
  text <- Vectorize(function(i, j) formula_text(entry(max(i, j), min(i, j))))
  list(group = group, names = I(effects), covariance = outer(1:size, 1:size, text), check = matrix(reported, size, size))
}

# Twice the inverse Hessian of a deviance. A singular covariance matrix of effects can leave it flat along some
# parameters; those marked `boundary` are then held fixed. NA where the fit is at no minimum.
inverse_information <- function(hessian, boundary) {
  covariance <- 0 * diag(length(boundary))
  for (free in list(rep(TRUE, length(boundary)), !boundary)) {
    root <- tryCatch(chol(hessian[free, free, drop = FALSE]), error = function(error) NULL)
    if (!is.null(root) && all(is.finite(root))) {
      covariance[free, free] <- 2 * chol2inv(root)
      return(covariance)
    }
  }
  NA * covariance
}
