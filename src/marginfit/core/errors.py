"""The errors and warnings that users can catch."""


class InputError(ValueError):
    """The data or a setting is at fault; the message names the cause and the remedy."""


class TooLargeError(InputError, MemoryError):
    """A job was refused before it started, because it cannot fit in memory."""


class NotSeparableError(InputError):
    """A hard margin was asked for, and a dual point proves that there is none."""


class DependentColumnsWarning(UserWarning):
    """Some columns are linear combinations of others, so their slopes are not identified."""
