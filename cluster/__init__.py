"""Running a matrix on Ray."""

import lazy_loader

# __init__.pyi lists the names. Each is imported on first use, so that a command loads only what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
