"""The R source of `write_fit`."""

from importlib.resources import files

_PARTS = ("text", "variables", "design", "lme4", "glmmTMB", "write_fit")
_HEADING = """\
# write_fit(fit, path, data = NULL, units = NULL) saves an lme4 or glmmTMB fit for marginalize.read_fit().
# `data` is for a fit whose data are no longer where its call says; `units` labels the response.
"""


def exporter_source() -> str:
    """R source that defines `write_fit` and no other name."""
    body = "\n".join(files(__name__).joinpath(f"{part}.R").read_text("utf-8") for part in _PARTS)
    scope = 'envir = new.env(parent = asNamespace("stats"))'
    return f"{_HEADING}write_fit <- local({scope}, {{\n\n{body}\nexport\n}})\n"
