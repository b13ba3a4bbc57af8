"""Incremental parsing of a workbook's XML parts, in bounded memory."""

from collections.abc import Collection, Iterator
from typing import IO
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser

MAX_ELEMENT_BYTES = 16 << 20
BLOCK_BYTES = 64 << 10


def get_local_name(name: str) -> str:
    return name.rpartition("}")[2]


class ElementStream:
    """Yields each complete element whose local name is in `names`, and discards all others.

    An element in `containers` is yielded after its descendants, with its attributes only.
    Unlike `iterparse`, this runs no Python code for the descendants of a yielded element.
    """

    def __init__(self, names: Collection[str], containers: Collection[str] = ()) -> None:
        self._names = names
        self._containers = containers
        builder = TreeBuilder()
        self._document = builder.start("document", {})
        self._parser = XMLParser(target=builder)
        self._pending_bytes = 0

    def feed(self, data: bytes) -> Iterator[Element]:
        """Parse `data` and return the completed elements. An element counts as complete when a later one starts."""
        if not len(self._document) and b"<!ENTITY" in data:
            raise ValueError("its XML declares entities")
        self._pending_bytes += len(data)
        if self._pending_bytes > MAX_ELEMENT_BYTES:
            raise ValueError(f"one row or string has more than {MAX_ELEMENT_BYTES >> 20} MiB of XML")
        self._parser.feed(data)
        self._parser.flush()
        return self._drain_children(self._document, is_closed=False)

    def close(self) -> Iterator[Element]:
        self._parser.close()
        return self._drain_children(self._document, is_closed=True)

    def _drain_children(self, parent: Element, *, is_closed: bool) -> Iterator[Element]:
        # The last child of an open element may be open too.
        closed_count = len(parent) if is_closed else len(parent) - 1
        for index, child in enumerate(parent):
            name = get_local_name(child.tag)
            if name not in self._names:
                yield from self._drain_children(child, is_closed=index < closed_count)
            if index < closed_count and (name in self._names or name in self._containers):
                yield child
        if closed_count > 0:
            del parent[:closed_count]
            self._pending_bytes = 0


def iterate_elements(file: IO[bytes], names: Collection[str], containers: Collection[str] = ()) -> Iterator[Element]:
    stream = ElementStream(names, containers)
    while block := file.read(BLOCK_BYTES):
        yield from stream.feed(block)
    yield from stream.close()
