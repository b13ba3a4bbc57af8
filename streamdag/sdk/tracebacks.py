"""The message and the error code for an exception in a step."""

import errno
import os
import traceback
from traceback import FrameSummary, StackSummary

from streamdag.errors import StreamdagError
from streamdag.process.user_paths import is_user_path
lazy from streamdag.columnar.row_cursors import describe_current_row  # listing imports this module, and no data library

_ROW_LOCATION_ATTRIBUTE = "__streamdag_row_location__"
_MAX_FRAME_COUNT = 8
_MAX_MESSAGE_LENGTH = 2000
_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep
# The libraries share no exception class for these errors, and few of them set an errno.
_DISK_ERROR_TEXTS = (
    *map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EROFS)),
    *("database or disk is full", "disk I/O error", "attempt to write a readonly database"),
)


def record_row_location(error: BaseException, row_location: str) -> None:
    """Have `describe_exception` name the row that a row function was called with, and not the last row it read."""
    vars(error).setdefault(_ROW_LOCATION_ATTRIBUTE, row_location)


def is_retryable(error: BaseException, is_standard: bool) -> bool:
    """Return whether another attempt could succeed. The cause of an exception in user code is unknown, so it could."""
    error = _unwrap_flow_error(error)
    if isinstance(error, StreamdagError):
        return error.is_retryable
    return not is_standard or _is_io_error(error, is_standard)


def get_error_code(error: BaseException, is_standard: bool) -> str:
    error = _unwrap_flow_error(error)
    if isinstance(error, StreamdagError):
        return error.code
    if _is_io_error(error, is_standard):
        return "io-error"
    return "internal-error" if is_standard else "user-code"


def describe_exception(error: BaseException, script: str, is_standard: bool) -> str:
    """Return the message for `error`. Only user code gets a traceback of its own frames, and the current row."""
    error = _unwrap_flow_error(error)
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [frame for frame in frames if frame.filename == script or is_user_path(frame.filename)]
    row_location = getattr(error, _ROW_LOCATION_ATTRIBUTE, None) or describe_current_row()
    row_line = f"\nWhile processing {row_location}." if row_location and not is_standard else ""
    if isinstance(error, StreamdagError):
        # streamdag's own errors already name their row.
        is_raised_by_user = bool(user_frames) and user_frames[-1] is frames[-1]
        return f"{error}{row_line}" if is_raised_by_user else str(error)
    if _is_io_error(error, is_standard):
        if not isinstance(error, OSError):
            return f"Cannot write the step's temporary files: {str(error).rstrip('.')}."
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
    heading = "Traceback (most recent call last):\n" if user_frames and not is_standard else ""
    stack = _format_frames(frames[-1:] if is_standard else user_frames[-_MAX_FRAME_COUNT:])
    summary = "".join(traceback.format_exception_only(error))[:_MAX_MESSAGE_LENGTH]
    return (heading + stack + summary).rstrip() + row_line


def _unwrap_flow_error(error: BaseException) -> BaseException:
    """Return the original exception of `error`. dataflows wraps every exception of a flow in its `ProcessorError`."""
    while type(error).__name__ == "ProcessorError" and error.__cause__:
        error = error.__cause__
    return error


def _is_io_error(error: BaseException, is_standard: bool) -> bool:
    """Return whether streamdag's own I/O failed. It writes files in a user's step too, such as the step's cache."""
    is_disk_error = any(text in str(error) for text in _DISK_ERROR_TEXTS)
    if is_standard:
        return is_disk_error or isinstance(error, OSError)
    frames = traceback.extract_tb(error.__traceback__)
    return is_disk_error and bool(frames) and frames[-1].filename.startswith(_PACKAGE_DIRECTORY)


def _format_frames(frames: list[FrameSummary]) -> str:
    for frame in frames:
        frame.line  # noqa: B018  loads the source line while the path is absolute
        if os.path.exists(frame.filename):
            frame.filename = os.path.relpath(frame.filename)
    return "".join(StackSummary.from_list(frames).format())
