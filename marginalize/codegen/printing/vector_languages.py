"""How each language takes vectors and matrices. In the helpers, NAME stands for the function's own name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VectorLanguage:
    convention: str  # how the arguments are given
    helpers: dict[str, str]
    opening: tuple[str, ...]
    indent: str
    closing: tuple[str, ...]
    parameters: tuple[str, str, str]  # of a number, a vector and a matrix
    conversions: tuple[str, str, str]
    conform: str  # stops unless the {arrays} have one length, from {least} to {most}
    product: str
    no_matrix: str
    is_covariance: str
    entries: tuple[str, str]  # of a vector and a matrix; {i} counts from 0, and {first} from 1
    row: str
    size: str  # the absolute value
    larger: str  # of two, of which one may be NaN
    length: str = ""  # the parameter for a length, where arrays do not know their own


PYTHON = VectorLanguage(
    convention="A vector is the last axis of its array, and a matrix the last two. The other axes broadcast.",
    helpers={
        "conform": """
def NAME_conform(names, arrays, least, most):
    lengths = {array.shape[-1] if array.ndim else 0 for array in arrays}
    if len(lengths) > 1 or not least <= min(lengths) <= most:
        raise ValueError("wrong lengths of " + names)

""",
        "product": """
def NAME_product(left, matrix, right, bound):
    if bound:
        sizes = NAME_product(abs(left), None if matrix is None else abs(matrix), abs(right), False)
        return (2*left.shape[-1] + 2)*1.2e-16*sizes
    if matrix is not None:
        right = np.einsum("...ij,...j->...i", matrix, right)
    return np.einsum("...i,...i->...", left, right)

""",
        "is_covariance": """
def NAME_is_covariance(matrix):
    scale = np.sqrt(np.einsum("...ii->...i", matrix))
    gap = abs(matrix - np.swapaxes(matrix, -1, -2))
    ok = np.all(gap <= 1e-14*scale[..., None]*scale[..., None, :], axis=(-1, -2))
    rest = matrix*(1 + 1e-14*np.eye(matrix.shape[-1]))
    while rest.shape[-1]:
        pivot, top = rest[..., 0, :1], rest[..., 0, 1:]
        ok = ok & (pivot[..., 0] >= 0)
        rest = rest[..., 1:, 1:] - np.where(top == 0, 0, top/abs(pivot))[..., None]*top[..., None, :]
    return ok

""",
    },
    opening=("def {name}({parameters}):", '    with np.errstate(all="ignore"):'),
    indent="        ",
    closing=("        return np.where({ok}, {value}, np.nan)[()]",),
    parameters=("{0}",) * 3,
    conversions=("{0} = np.asarray({0}, dtype=float)",) * 3,
    conform='NAME_conform("{arrays}", [{arrays}], {least}, {most})',
    product="NAME_product({left}, {matrix}, {right}, {bound})",
    no_matrix="None",
    is_covariance="NAME_is_covariance({0})",
    entries=("{0}[..., {i}]", "{0}[..., {i}, {j}]"),
    row="{0}[..., {i}, :]",
    size="np.abs({0})",
    larger="np.fmax({0}, {1})",
)

R = VectorLanguage(
    convention="A vector is given as a vector, or as a matrix with one in each row.",
    helpers={
        "conform": """
NAME_conform <- function(names, arrays, least, most) {
  lengths <- unique(vapply(arrays, ncol, 0))
  if (length(lengths) > 1 || lengths < least || lengths > most) stop("wrong lengths of ", names)
}
""",
        "product": """
NAME_product <- function(left, matrix, right, bound) {
  if (bound) {
    sizes <- NAME_product(abs(left), if (!is.null(matrix)) abs(matrix), abs(right), FALSE)
    return((2*ncol(left) + 2)*1.2e-16*sizes)
  }
  if (!is.null(matrix)) right <- right %*% t(matrix)
  if (nrow(left) == 1) return(as.vector(right %*% t(left)))
  unname(if (nrow(right) == 1) as.vector(left %*% t(right)) else rowSums(left*right))
}
""",
        "is_covariance": """
NAME_is_covariance <- function(matrix) {
  scale <- sqrt(diag(matrix))
  ok <- all(abs(matrix - t(matrix)) <= 1e-14*outer(scale, scale))
  rest <- matrix*(1 + 1e-14*diag(nrow(matrix)))
  while (nrow(rest)) {
    top <- rest[1, -1]
    ok <- ok & rest[1, 1] >= 0
    rest <- rest[-1, -1, drop = FALSE] - outer(ifelse(top == 0, 0, top/abs(rest[1, 1])), top)
  }
  isTRUE(ok)
}
""",
    },
    opening=("{name} <- function({parameters}) {{", "  suppressWarnings({{"),
    indent="    ",
    closing=("    ifelse({ok} %in% TRUE, {value}, NaN)", "  }})", "}}"),
    parameters=("{0}",) * 3,
    conversions=("", "{0} <- unname(as.matrix(rbind({0}))) + 0", "{0} <- unname(as.matrix({0})) + 0"),
    conform='NAME_conform("{arrays}", list({arrays}), {least}, {most})',
    product="NAME_product({left}, {matrix}, {right}, {bound})",
    no_matrix="NULL",
    is_covariance="NAME_is_covariance({0})",
    entries=("{0}[, {first}]", "{0}[{first}, {second}]"),
    row="{0}[{first}, , drop = FALSE]",
    size="abs({0})",
    larger="pmax({0}, {1}, na.rm = TRUE)",
)

C = VectorLanguage(
    convention="The lengths come last. A matrix is given row by row.",
    helpers={
        "product": """
static double NAME_product(const double *left, const double *matrix, const double *right, int n, int bound)
{
    double total = 0.0;
    for (int i = 0; i < n; i++) {
        double inner = matrix ? 0.0 : right[i];
        for (int j = 0; matrix && j < n; j++)
            inner += bound ? fabs(matrix[i*n + j]*right[j]) : matrix[i*n + j]*right[j];
        total += bound ? fabs(left[i]*inner) : left[i]*inner;
    }
    return bound ? (2*n + 2)*1.2e-16*total : total;
}
""",
        "is_covariance": """
static int NAME_is_covariance(const double *matrix, int n)
{
    double rest[n][n];
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) {
            double scale = sqrt(matrix[i*n + i])*sqrt(matrix[j*n + j]);
            if (!(fabs(matrix[i*n + j] - matrix[j*n + i]) <= 1e-14*scale)) return 0;
            rest[i][j] = matrix[i*n + j]*(i == j ? 1 + 1e-14 : 1);
        }
    for (int k = 0; k < n; k++) {
        if (!(rest[k][k] >= 0)) return 0;
        for (int i = k + 1; i < n; i++)
            for (int j = i; j < n && rest[k][i] != 0; j++)
                rest[i][j] -= rest[k][i]/fabs(rest[k][k])*rest[k][j];
    }
    return 1;
}
""",
    },
    opening=("double {name}({parameters})", "{{"),
    indent="    ",
    closing=("    return {ok} ? {value} : NAN;", "}}"),
    parameters=("double {0}", "const double *{0}", "const double *{0}"),
    conversions=("", "", ""),
    conform="if ({n} < {least} || {n} > {most}) return NAN;",
    product="NAME_product({left}, {matrix}, {right}, {n}, {bound})",
    no_matrix="0",
    is_covariance="NAME_is_covariance({0}, {n})",
    entries=("{0}[{i}]", "{0}[{i}*{n} + {j}]"),
    row="{0} + {i}*{n}",
    size="fabs({0})",
    larger="fmax({0}, {1})",
    length="int {0}",
)

VECTOR_LANGUAGES = {"Python": PYTHON, "R": R, "C": C}
