# ---- Text: JSON, and R calls written as marginalize expressions ----

refuse <- function(...) stop("write_fit: ", ..., call. = FALSE)

shown <- function(expr) paste(deparse(expr, width.cutoff = 500), collapse = " ")

# Seventeen digits always read back as the same double; a typed 0.1 is kept as typed.
number_text <- function(x) {
  short <- sprintf("%.10g", as.numeric(x))
  ifelse(as.numeric(short) == x, short, sprintf("%.17g", as.numeric(x)))
}

json_string <- function(x) {
  x <- gsub('(["\\\\])', "\\\\\\1", enc2utf8(x))
  for (code in 1:31) x <- gsub(intToUtf8(code), sprintf("\\u%04x", code), x, fixed = TRUE)
  sprintf('"%s"', x)
}

# A named list is an object. Any other list, a matrix, or a vector wrapped in I() is an array.
json <- function(x, indent = "") {
  if (is.null(x)) return("null")
  if (is.matrix(x)) x <- lapply(seq_len(nrow(x)), function(i) I(x[i, ]))
  if (is.list(x)) {
    if (!length(x)) return("[]")
    inner <- paste0(indent, " ")
    keys <- if (!is.null(names(x))) paste0(json_string(names(x)), ": ")
    marks <- if (is.null(keys)) c("[", "]") else c("{", "}")
    items <- paste0(inner, keys, vapply(x, json, "", inner), collapse = ",\n")
    return(paste0(marks[1], "\n", items, "\n", indent, marks[2]))
  }
  if (is.character(x)) {
    items <- json_string(x)
  } else if (is.logical(x) && !anyNA(x)) {
    items <- tolower(x)
  } else {
    items <- rep("null", length(x))
    items[is.finite(x)] <- number_text(x[is.finite(x)])
  }
  if (inherits(x, "AsIs")) paste0("[", paste(items, collapse = ", "), "]") else items
}

comparisons <- c("<", "<=", ">", ">=", "==", "!=")
binding <- c("+" = 1, "-" = 1, "*" = 2, "/" = 2, "^" = 3)

head_of <- function(expr) if (is.call(expr)) sub("^\\w+:::?", "", shown(expr[[1]])) else ""

symbol_text <- function(name) {
  if (grepl("[`\n]", name)) refuse("the name ", encodeString(name, quote = '"'), " holds a backquote or a line break")
  plain <- grepl("^[A-Za-z][A-Za-z0-9_.]*$", name, perl = TRUE) && !name %in% c("pi", "True", "False")
  if (plain) name else paste0("`", name, "`")
}

# `within` is how tightly the surrounding operator binds.
formula_text <- function(expr, within = 0) {
  bracket <- function(text, own) if (own < within) paste0("(", text, ")") else text
  if (is.symbol(expr)) return(symbol_text(as.character(expr)))
  if (!is.call(expr)) return(bracket(number_text(expr), if (expr < 0) 1 else 4))
  name <- head_of(expr)
  args <- as.list(expr)[-1]
  if (name %in% names(binding)) {
    own <- binding[[name]]
    left <- if (length(args) == 2) formula_text(args[[1]], own + (name == "^"))
    mark <- if (own == 1 && length(args) == 2) paste0(" ", name, " ") else name
    return(bracket(paste0(left, mark, formula_text(args[[length(args)]], own + 1)), own))
  }
  if (name %in% c(comparisons, "&", "|", "!")) return(paste0("(", condition_text(expr), ")"))
  if (name == "ifelse") {
    branches <- character()
    while (head_of(expr) == "ifelse") {
      branches <- c(branches, sprintf("(%s, %s)", formula_text(expr[[3]]), condition_text(expr[[2]])))
      expr <- expr[[4]]
    }
    return(sprintf("Piecewise(%s, (%s, True))", toString(branches), formula_text(expr)))
  }
  name <- switch(name, pmin = "Min", pmax = "Max", qlogis = "logit", name)
  sprintf("%s(%s)", name, toString(vapply(args, formula_text, "")))
}

condition_text <- function(expr, negated = FALSE) {
  name <- head_of(expr)
  if (name == "!") return(condition_text(expr[[2]], !negated))
  if (name %in% c("&", "|")) {
    mark <- if (xor(name == "&", negated)) "&" else "|"
    return(sprintf("(%s) %s (%s)", condition_text(expr[[2]], negated), mark, condition_text(expr[[3]], negated)))
  }
  if (!name %in% comparisons) return(condition_text(call("!=", expr, 0), negated))
  if (negated) name <- c(">=", ">", "<=", "<", "!=", "==")[match(name, comparisons)]
  paste(formula_text(expr[[2]]), name, formula_text(expr[[3]]))
}

product_of <- function(factors) {
  factors <- Filter(function(factor) !identical(factor, 1), factors)
  if (length(factors)) Reduce(function(a, b) call("*", a, b), factors) else 1
}

sum_of <- function(terms) if (length(terms)) Reduce(function(a, b) call("+", a, b), terms) else 0

combination <- function(weights, terms) {
  weights <- as.numeric(weights)
  sum_of(lapply(which(weights != 0), function(i) product_of(list(weights[i], terms[[i]]))))
}
