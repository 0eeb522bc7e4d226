"""The R source of `write_fit`."""

from importlib.resources import files

_PARTS = ("text", "variables", "design", "effects", "lme4", "glmmTMB", "ordinal", "write_fit")
_HEADING = """\
# write_fit(fit, path, data = NULL, units = NULL) saves an lme4, glmmTMB or clmm fit for marginalize.
# `data` is for a fit whose data are no longer where its call says; `units` labels the response.
"""


def r_exporter() -> str:
    """R source that defines `write_fit` and no other name. `marginalize r-exporter` prints it.

    >>> import marginalize as mg
    >>> "write_fit <- " in mg.r_exporter()
    True
    """
    body = "\n".join(files(__name__).joinpath(f"{part}.R").read_text("utf-8") for part in _PARTS)
    scope = 'envir = new.env(parent = asNamespace("stats"))'
    return f"{_HEADING}write_fit <- local({scope}, {{\n\n{body}\nexport\n}})\n"
