# ---- The variables of a formula as plain expressions, with the constants of the fit written in ----

# What the fit was made from. A transformation sees all rows of `data`, as in model.frame(); `used` are those kept.
new_source <- function(fit, data, rows) {
  source <- new.env()
  source$frame <- model.frame(fit)
  source$scope <- environment(formula(fit))
  bars <- c(bars_in(formula(fit)), if (is.list(fit)) bars_in(fit$modelInfo$allForm$ziformula))
  source$groups <- unique(unlist(lapply(bars, function(bar) all.vars(bar[[3]]))))
  source$data <- data
  source$size <- length(rows)
  source$used <- match(rownames(source$frame), rows)
  if (anyNA(source$used)) refuse("the data have lost rows since the fit: pass the original as `data`")
  source$symbols <- list()  # the value of each symbol on the rows used
  source$covariates <- list()
  source
}

frame_source <- function(fit) new_source(fit, model.frame(fit), rownames(model.frame(fit)))

data_source <- function(fit, data) {
  scope <- environment(formula(fit))
  missing <- function(error) {
    refuse("the data of the fit cannot be found (", conditionMessage(error), "): pass them as `data`")
  }
  if (is.null(data)) data <- tryCatch(eval(getCall(fit)$data, scope), error = missing)
  response <- reformulate("1", formula(fit)[[2]], env = scope)
  new_source(fit, data, rownames(tryCatch(model.frame(response, data, na.action = na.pass), error = missing)))
}

value_of <- function(expr, source) suppressWarnings(eval(expr, source$data, source$scope))

on_rows <- function(value, source) {
  if (is.matrix(value)) value[source$used, , drop = FALSE] else value[source$used]
}

is_categorical <- function(value) is.factor(value) || is.character(value) || is.logical(value)

# The names in an expression that are columns of data, and not constants such as a centre or knots.
columns_in <- function(expr, source) {
  is_column <- function(name) {
    NROW(tryCatch(value_of(as.name(name), source), error = function(error) NULL)) == source$size
  }
  Filter(is_column, all.vars(expr))
}

numeric_symbol <- function(name, source) {
  value <- value_of(as.name(name), source)
  if (!is.numeric(value) || NCOL(value) != 1) refuse(name, " is a ", class(value)[1], ", not one column of numbers")
  value <- as.numeric(on_rows(value, source))
  source$symbols[[name]] <- value
  source$covariates[[name]]$range <- range(value)
  as.name(name)
}

# One symbol for each level that the fit saw, named like treatment[terbinafine].
level_symbols <- function(name, source) {
  value <- on_rows(value_of(as.name(name), source), source)
  label <- if (is.numeric(value)) number_text else as.character
  levels <- label(sort(unique(value)))
  if (anyNA(c(levels, value))) refuse("a level of ", name, " is NA: give it a name")
  value <- label(value)
  symbols <- sprintf("%s[%s]", name, levels)
  source$symbols[symbols] <- lapply(levels, function(level) as.numeric(value == level))
  source$covariates[[name]]$levels <- levels
  source$covariates[[name]]$rows <- source$used[match(levels, value)]  # one with each level
  lapply(symbols, as.name)
}

# Any function of factors alone is a table: the indicator of each cell, and the function's value there.
tabulated <- function(expr, names, source) {
  symbols <- lapply(names, level_symbols, source)
  cells <- expand.grid(lapply(symbols, seq_along))
  rows <- Map(function(name, cell) source$covariates[[name]]$rows[cell], names, cells)
  if (length(names) == 1) {
    value <- value_of(expr, source)
    value <- if (is.matrix(value)) value[rows[[1]], , drop = FALSE] else value[rows[[1]]]
  } else {
    grid <- Map(function(name, row) value_of(as.name(name), source)[row], names, rows)
    value <- eval(expr, grid, source$scope)
  }
  # The table lists every level. Where those are people or clusters, it would say something about each of them.
  renames <- length(all.vars(expr)) == 1 && NROW(unique(value)) == nrow(cells)
  for (name in names[!renames & (names %in% source$groups | lengths(symbols) > 50)]) {
    refuse("the term ", shown(expr), " would put every label of ", name, " in the file; ", as_a_column)
  }
  indicator <- function(i) product_of(Map(function(own, cell) own[[cell]], symbols, cells[i, ]))
  list(cells = lapply(seq_len(nrow(cells)), indicator), value = value)
}

only_factors <- function(names, source) {
  length(names) && all(vapply(names, function(name) is_categorical(value_of(as.name(name), source)), NA))
}

as_a_column <- paste(
  "compute it as a column of the data and fit again. That column then no longer follows the covariates that it was",
  "made from, which rules out slopes, contrasts and curves in those"
)

cannot <- function(expr) refuse("the term ", shown(expr), " cannot be reproduced; ", as_a_column)

arguments_of <- function(expr, source) as.list(match.call(value_of(expr[[1]], source), expr))[-1]

elementwise <- c(names(binding), comparisons, "&", "|", "!", "exp", "expm1", "log", "log2", "log10", "log1p",
                 "sqrt", "abs", "sin", "cos", "tan", "atan", "tanh", "asinh", "plogis", "qlogis", "pnorm",
                 "pmin", "pmax", "ifelse")
wrappers <- c("(", "I", "offset", "as.numeric", "as.double", "as.vector", "c", "drop")

# The columns of a numeric variable, each as an expression.
numeric_columns <- function(expr, source) {
  value <- value_of(expr, source)
  name <- head_of(expr)
  if (name %in% c("$", "[[")) {
    if (length(value) == 1) return(list(as.numeric(value)))
    refuse("the term ", shown(expr), " cannot be reproduced; name the column alone, and fit with `data`")
  }
  if (length(value) == 1 && (is.numeric(value) || is.logical(value))) return(list(as.numeric(value)))
  columns <- columns_in(expr, source)
  if (only_factors(columns, source) && !is.character(value) && !is.factor(value)) {
    table <- tabulated(expr, columns, source)
    if (!all(is.finite(table$value))) cannot(expr)
    return(lapply(seq_len(NCOL(value)), function(j) combination(as.matrix(table$value)[, j], table$cells)))
  }
  if (is.symbol(expr) && length(columns)) return(list(numeric_symbol(columns, source)))
  one <- function(part) {
    found <- numeric_columns(part, source)
    if (length(found) == 1) found[[1]] else cannot(expr)
  }
  if (name %in% wrappers && length(expr) == 2) return(numeric_columns(expr[[2]], source))
  if (name == "as.integer" && is.logical(value_of(expr[[2]], source))) return(list(one(expr[[2]])))
  if (name == "log" && length(expr) == 3) return(list(call("/", call("log", one(expr[[2]])), call("log", one(expr[[3]])))))
  if (name == "ifelse") expr <- as.call(c(quote(ifelse), unname(arguments_of(expr, source))))
  if (name %in% elementwise && is.null(names(expr)) && !(name %in% c("plogis", "qlogis", "pnorm") && length(expr) > 2)) {
    return(list(as.call(c(as.name(name), lapply(as.list(expr)[-1], one)))))
  }
  if (!name %in% c("scale", "poly", "bs", "ns", "rcspline.eval")) cannot(expr)
  given <- arguments_of(expr, source)
  x <- one(given$x)
  found <- switch(name, scale = scaled(x, value), poly = polynomials(x, value),
                  rcspline.eval = restricted_cubics(x, attr(value, "knots"), lapply(given, value_of, source)),
                  spline_basis(x, value))
  if (length(found) == NCOL(value)) found else cannot(expr)
}

shifted <- function(x, centre) if (centre == 0) x else call(if (centre < 0) "+" else "-", x, abs(unname(centre)))

scaled <- function(x, value) {
  if (!is.null(centre <- attr(value, "scaled:center"))) x <- shifted(x, centre)
  list(if (is.null(scale <- attr(value, "scaled:scale"))) x else call("/", x, unname(scale)))
}

# Orthogonal polynomials as products over their roots, the eigenvalues of the recurrence's Jacobi matrix.
# Powers of x would cancel badly for a covariate such as a year.
polynomials <- function(x, value) {
  coefs <- attr(value, "coefs")
  if (!identical(colnames(value), as.character(seq_len(ncol(value))))) return(list())  # of several variables
  lapply(seq_len(ncol(value)), function(degree) {
    if (is.null(coefs)) return(call("^", x, degree))
    jacobi <- diag(coefs$alpha[1:degree] - coefs$alpha[1], degree)
    for (k in seq_len(degree - 1)) jacobi[k + 1, k] <- sqrt(coefs$norm2[k + 2] / coefs$norm2[k + 1])
    roots <- coefs$alpha[1] + eigen(jacobi, symmetric = TRUE)$values
    call("/", product_of(lapply(roots, shifted, x = x)), sqrt(coefs$norm2[degree + 2]))
  })
}

# A spline is a polynomial between knots, so its values at degree + 1 points give each piece exactly.
# Beyond the boundary knots bs() continues its end pieces, and ns() is linear.
spline_basis <- function(x, basis) {
  breaks <- unname(sort(unique(c(attr(basis, "Boundary.knots"), attr(basis, "knots")))))
  degrees <- rep(attr(basis, "degree"), length(breaks) - 1)
  if (inherits(basis, "ns")) {
    width <- diff(range(breaks))
    breaks <- c(min(breaks) - width, breaks, max(breaks) + width)
    degrees <- c(1, degrees, 1)
  }
  pieces <- lapply(seq_along(degrees), function(i) {
    powers <- 0:degrees[i]
    width <- breaks[i + 1] - breaks[i]
    points <- breaks[i] + width * (1 - cospi((powers + 0.5) / length(powers))) / 2
    weights <- solve(outer((points - breaks[i]) / width, powers, "^"), unclass(predict(basis, points)))
    weights[abs(weights) < 1e-13] <- 0  # rounding, where the basis is of order 1
    monomials <- c(1, lapply(powers[-1], function(k) call("^", shifted(x, breaks[i]), k)))
    lapply(seq_len(ncol(basis)), function(j) combination(weights[, j] / width^powers, monomials))
  })
  lapply(seq_len(ncol(basis)), function(j) {
    whole <- pieces[[length(pieces)]][[j]]
    for (i in rev(seq_along(pieces))[-1]) whole <- call("ifelse", call("<", x, breaks[i + 1]), pieces[[i]][[j]], whole)
    whole
  })
}

# Hmisc's restricted cubic splines: truncated cubes, combined so that they are linear beyond the last knot.
restricted_cubics <- function(x, knots, given) {
  if (isTRUE(given$pc) || identical(given$type, "integral")) return(list())
  knots <- unname(knots)
  last <- length(knots)
  gap <- knots[last] - knots[last - 1]
  unit <- c(1, gap^3, diff(range(knots))^2)[1 + if (is.null(given$norm)) 2 else given$norm]
  cubes <- lapply(knots, function(knot) call("^", call("pmax", shifted(x, knot), 0), 3))
  c(if (isTRUE(given$inclx)) list(x), lapply(seq_len(last - 2), function(j) {
    weights <- c(1, (knots[j] - knots[last]) / gap, (knots[last - 1] - knots[j]) / gap)
    combination(weights / unit, cubes[c(j, last - 1, last)])
  }))
}

# The indicator of each of `levels` of a variable that the model treats as a factor.
level_indicators <- function(expr, levels, source) {
  value <- value_of(expr, source)
  columns <- columns_in(expr, source)
  name <- head_of(expr)
  if (name %in% c("$", "[[")) numeric_columns(expr, source)  # refuses
  if (!only_factors(columns, source)) {
    if (is.logical(value)) {
      holds <- numeric_columns(expr, source)[[1]]
      return(list("FALSE" = call("-", 1, holds), "TRUE" = holds)[levels])
    }
    if (name == "cut") return(intervals(expr, value, source)[levels])
    if (name %in% c("factor", "as.factor") && length(expr) == 2 && is.logical(value_of(expr[[2]], source))) {
      return(level_indicators(expr[[2]], levels, source))
    }
    # Numbers that only label the levels, as in factor(year).
    labels <- length(columns) == 1 && length(unique(on_rows(value_of(as.name(columns), source), source))) == length(levels)
    if (!labels) cannot(expr)
  }
  table <- tabulated(expr, columns, source)
  if (!all(as.character(table$value) %in% levels)) {
    refuse("the term ", shown(expr), " has combinations of levels that the fit never saw; ", as_a_column)
  }
  lapply(levels, function(level) sum_of(table$cells[as.character(table$value) == level]))
}

# Rows outside the outer breaks fall in no interval: their indicators are undefined, as in R.
intervals <- function(expr, value, source) {
  given <- as.list(match.call(cut.default, expr))[-1]
  breaks <- sort(value_of(given$breaks, source))
  if (length(breaks) < 2) cannot(expr)
  x <- numeric_columns(given$x, source)[[1]]
  right <- !isFALSE(value_of(given$right, source))
  closed <- isTRUE(value_of(given$include.lowest, source))
  last <- length(breaks) - 1
  between <- function(from, to) {
    sides <- list(call(if (!right || (closed && from == 1)) ">=" else ">", x, unname(breaks[from])),
                  call(if (right || (closed && to == last)) "<=" else "<", x, unname(breaks[to + 1])))
    Reduce(function(a, b) call("&", a, b), sides[is.finite(breaks[c(from, to + 1)])])
  }
  source$restrictions[[shown(expr)]] <- if (any(is.finite(range(breaks)))) call("!", between(1, last))
  setNames(lapply(seq_len(last), function(i) between(i, i)), levels(value))
}
