"""Exception classes by cause, and the formatting of values in their messages."""

from collections.abc import Iterable
lazy from difflib import get_close_matches

from streamdag.redaction import redact

_MAX_PROBLEMS = 20
_MAX_SECRET_LENGTH = 1 << 14


class StreamdagError(Exception):
    """An error for the user. Its message is shown without a traceback, and with known secrets redacted.

    `code` identifies the error for programs and tests. Messages may be reworded; codes do not change.
    `is_retryable` is whether the same run could succeed on another attempt, as after a lost connection.
    """

    code = "error"
    is_retryable = True

    def __init__(self, *args: object, code: str | None = None, is_retryable: bool | None = None) -> None:
        super().__init__(*args)
        if code:
            self.code = code
        if is_retryable is not None:
            self.is_retryable = is_retryable

    def __str__(self) -> str:
        return redact(super().__str__())


class SpecError(StreamdagError):
    """A spec, a step's parameters or a processor's code is invalid."""

    code = "invalid-spec"
    is_retryable = False


class DataError(StreamdagError):
    """A file, a descriptor, a row or a value is invalid, or exceeds a limit."""

    code = "invalid-data"
    is_retryable = False


class ConnectionFailedError(StreamdagError):
    """A server, a database or a file system is unreachable, or has rejected a request."""

    code = "connection-failed"


class ConflictError(StreamdagError):
    """The operation conflicts with a target's content, with stored state or with another run."""

    code = "conflict"
    is_retryable = False


class UsageError(StreamdagError):
    """A command's or a function's arguments are invalid, such as an unknown pipeline id."""

    code = "invalid-argument"
    is_retryable = False


class CheckFailed(StreamdagError):
    """Raised by a check to reject a run. `table`, if given, is stored with the run."""

    code = "check-failed"
    is_retryable = False

    def __init__(self, message: str, table: object = None) -> None:
        super().__init__(message)
        self.table = table

    @classmethod
    def if_any(cls, problems: Iterable[str]) -> None:
        """Raise with one line for each of `problems`, unless there are none."""
        if not (lines := list(problems)):
            return
        if len(lines) > _MAX_PROBLEMS:
            lines[_MAX_PROBLEMS:] = [f"and {len(lines) - _MAX_PROBLEMS:,} more"]
        raise cls("\n".join(lines))


class StateLostError(ConnectionFailedError):
    """The connection to the state store, or a lock in it, was lost. The pipeline itself has not failed."""

    code = "state-unavailable"


class NotFoundError(StreamdagError):
    """No file or table exists at an address."""

    code = "not-found"


class NoFilesError(NotFoundError):
    """A directory or a glob matches no file."""

    code = "no-files"


def append_error_code(message: str, code: str | None) -> str:
    """Return `message` as the command line shows it, with `code` in brackets."""
    return f"{message} [{code}]" if code else message


def find_closest_match(name: str, candidates: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the candidate most similar to `name`, ignoring case, if the similarity is at least `cutoff`."""
    by_folded_name = {candidate.casefold(): candidate for candidate in candidates}
    matches = get_close_matches(name.casefold(), by_folded_name, n=1, cutoff=cutoff)
    return by_folded_name[matches[0]] if matches else None


def format_suggestion(name: object, candidates: Iterable[str]) -> str:
    """Return a sentence that suggests the candidate closest to `name`, or else lists `candidates`."""
    names = list(candidates)
    if match := find_closest_match(str(name), names):
        return f"Did you mean {match!r}?"
    return f"The choices are {format_list(names)}." if names else "There are none."


def format_list(values: Iterable[object], max_count: int = 12) -> str:
    """Return the first `max_count` of `values`, separated by commas, and the number of the others."""
    items = [format_value(value) for value in values]
    remainder = f" and {len(items) - max_count} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + remainder


def format_value(value: object, width: int = 80) -> str:
    """Return `value` as text of at most `width` characters. A string is quoted."""
    text = repr(value) if isinstance(value, str | bytes) else str(value)
    if len(text) > width:  # a truncated secret would no longer be recognized
        text = redact(text[: width + _MAX_SECRET_LENGTH])
    return text if len(text) <= width else text[: width - 1] + "…"


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or the plural, such as "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
