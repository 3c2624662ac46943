"""The two outcomes that are not bugs."""


class UserError(ValueError):
    """Something the user can fix. The message names the cause and the remedy, and needs no traceback."""


class NotApplicable(Exception):
    """A cut or study that means nothing for this job. The message says why, and is saved as its result."""


def first_line(error: BaseException) -> str:
    """Enough of a library's error to quote in a `UserError`."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
