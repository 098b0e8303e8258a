class BuildError(Exception):
    """An image could not be built. The message names the cause."""


class BadArchive(BuildError):
    """What was given to import is damaged, hostile or no image."""
