"""`datapackage_pipelines.utilities.tabulator_txt_parser`."""

from collections.abc import Iterator
from typing import Any, ClassVar

from tabulator.parser import Parser  # type: ignore[import-untyped]


class TXTParser(Parser):  # type: ignore[misc]
    """A tabulator parser that returns each line of a text file as a row of one cell."""

    options: ClassVar[list[str]] = []

    def __init__(self, loader: Any, **options: Any) -> None:
        self._loader = loader
        self._file: Any = None

    def open(self, source: Any, encoding: str | None = None, force_parse: bool = False) -> None:
        self.close()
        self._file = self._loader.load(source, encoding=encoding)
        self.reset()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def reset(self) -> None:
        self._file.seek(0)
        self._rows = ((number, None, [line.removesuffix("\n")]) for number, line in enumerate(self._file, 1))

    @property
    def closed(self) -> bool:
        return not self._file or bool(self._file.closed)

    @property
    def encoding(self) -> str | None:
        return getattr(self._file, "encoding", None)

    @property
    def extended_rows(self) -> Iterator[tuple[int, None, list[str]]]:
        return self._rows
