"""The errors that the command reports as one message, without a traceback."""


class InputError(ValueError):
    """Something that the user gave cannot be used. Exit status 2."""


class RunError(RuntimeError):
    """A run cannot go on. Exit status 1."""


def first_line(error: BaseException) -> str:
    """The gist of a library's error, to quote in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
