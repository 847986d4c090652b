"""The errors that a user can act on."""


class RankscopeError(Exception):
    """Unusable input. The message names the file, the cause and the remedy."""
