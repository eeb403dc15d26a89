class Error(RuntimeError):
    """Anything that Plait refuses or fails to do."""

    __module__ = "plait"
