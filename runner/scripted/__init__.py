"""A model server that answers from a Python script: for tests, the demo and free rehearsals."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # the names are in __init__.pyi
