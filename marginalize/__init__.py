"""Population-averaged quantities of mixed models: formulas, reference values and LaTeX."""

import lazy_loader

# Loading SymPy takes longer than `marginalize --help` may, so each name in __init__.pyi loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
