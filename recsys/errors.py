"""The one kind of failure that users are meant to read."""


class RecsysError(Exception):
    """A job could not be done. The message names the cause and the remedy, and is shown without a traceback."""
