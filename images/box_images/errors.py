class BuildError(Exception):
    """An image could not be built. The message names the cause."""
