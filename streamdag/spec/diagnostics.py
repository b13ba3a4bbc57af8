"""The records of what is wrong with a pipeline's spec."""

from collections.abc import Sequence
from typing import NamedTuple

from streamdag.errors import SpecError, StreamdagError, append_error_code
from streamdag.model.config.diagnostics import KeyPath


class SpecDiagnostic(NamedTuple):
    code: str
    message: str  # it starts with the location, and has no secrets

    @classmethod
    def from_exception(cls, error: StreamdagError) -> SpecDiagnostic:
        return cls(error.code, str(error))

    def __str__(self) -> str:
        return append_error_code(self.message, self.code)


class SpecDiagnostics(NamedTuple):
    errors: tuple[SpecDiagnostic, ...] = ()
    unknown_keys: tuple[KeyPath, ...] = ()


def combine_errors(errors: Sequence[SpecDiagnostic]) -> SpecError:
    """Return one exception with a line for each of `errors`. It has their code, if they all have the same."""
    codes = {error.code for error in errors}
    return SpecError("\n".join(error.message for error in errors), code=codes.pop() if len(codes) == 1 else None)
