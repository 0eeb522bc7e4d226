# ---- The file ----

# A few rows that between them hold each level, and the ends of each covariate and design column.
check_rows <- function(source, terms) {
  numbers <- c(lapply(terms, `[[`, "check"), source$symbols)
  ends <- unlist(lapply(numbers, function(values) c(which.min(values), which.max(values))))
  sort(unique(c(ends, round(seq(1, length(source$used), length.out = 5)))))
}

export <- function(fit, path, data = NULL, units = NULL) {
  package <- if (inherits(fit, "glmmTMB")) "glmmTMB" else if (isS4(fit) && methods::is(fit, "merMod")) "lme4"
  if (is.null(package)) refuse("expected a fit from lme4 or glmmTMB, got ", class(fit)[1])
  loadNamespace(package)
  describe <- if (package == "lme4") describe_lme4 else describe_glmmTMB
  source <- NULL
  from <- function(found) describe(fit, source <<- found)
  # Where the data are gone or have changed, the fit's own frame may hold enough. Every row is checked either way.
  model <- tryCatch(from(data_source(fit, data)), error = function(first) {
    tryCatch(from(frame_source(fit)), error = function(second) stop(first))
  })
  rows <- check_rows(source, do.call(c, unname(model$predictors)))
  cut_down <- function(term) replace(term, "check", list(I(term$check[rows])))
  covariate <- function(name, own) {
    c(list(name = name), lapply(own[intersect(c("range", "levels"), names(own))], I), list(check = I(own$values[rows])))
  }
  restriction <- function(name, expr) list(name = name, zero = formula_text(expr))
  # A link that the user wrote has a name too, so the reader checks its values.
  at <- c(0.25, 0.5, 1.5)
  text <- json(list(
    format = "marginalize fit",
    version = 1,
    source = sprintf("%s %s: %s", package, utils::packageVersion(package), shown(formula(fit))),
    units = units,
    notes = I(as.character(c(model$notes, if (!isTRUE(model$converged)) "the fitter did not converge"))),
    family = model$family,
    link = list(name = family(fit)$link, at = I(at), check = I(family(fit)$linkinv(at))),
    covariates = unname(Map(covariate, names(source$covariates), source$covariates)),
    restrictions = unname(Map(restriction, names(source$restrictions), source$restrictions)),
    predictors = lapply(model$predictors, lapply, cut_down),
    effects = model$effects,
    parameters = list(names = I(names(model$estimates)), estimates = I(unname(model$estimates)),
                      covariance = model$covariance)
  ))
  # Renamed into place, so that a failure leaves an earlier file whole.
  draft <- tempfile("fit", dirname(path))
  on.exit(unlink(draft))
  writeLines(text, draft, useBytes = TRUE)
  if (!file.rename(draft, path)) refuse("cannot write ", path)
  invisible(path)
}
