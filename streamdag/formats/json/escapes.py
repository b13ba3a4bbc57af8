"""Detection of unpaired surrogate escapes in JSON text. ijson would replace them with `?` or another character."""

import re

from streamdag.errors import DataError

_HIGH_SURROGATE = r"\\u[dD][89abAB].."
_LOW_SURROGATE = r"\\u[dD][c-fC-F].."
_SURROGATE_PREFIX = re.compile(r"\\u[dD]")
_UNPAIRED_SURROGATE = re.compile(
    rf"{_SURROGATE_PREFIX.pattern}(?:[89abAB]..(?!{_LOW_SURROGATE})|[c-fC-F]..(?<!{_HIGH_SURROGATE}{_LOW_SURROGATE}))"
)


def build_surrogate_error(source_name: str, line: int) -> DataError:
    return DataError(f"{source_name}, line {line}: a \\u escape is an unpaired surrogate.", code="invalid-json")


class SurrogateValidator:
    """Validates consecutive blocks of one document. It raises on the block that closes the invalid string."""

    def __init__(self, source_name: str) -> None:
        self._source_name = source_name
        self._line = 1
        self._pending_blocks: list[str] = []

    def validate_block(self, block: str) -> None:
        # Neither an escape nor a surrogate pair continues past a quote.
        if not (end := block.rfind('"') + 1):
            self._pending_blocks.append(block)
            return
        text = "".join([*self._pending_blocks, block[:end]])
        self._pending_blocks = [block[end:]]
        has_surrogate = "\\" in text and _SURROGATE_PREFIX.search(text)
        if has_surrogate and (match := _UNPAIRED_SURROGATE.search(text.replace("\\\\", "__"))):
            raise build_surrogate_error(self._source_name, self._line + text.count("\n", 0, match.start()))
        self._line += text.count("\n")
