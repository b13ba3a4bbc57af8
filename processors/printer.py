from collections import deque
from collections.abc import Iterator

from streamdag import Batch, Package, Resource, Selector, processor
from streamdag.sdk import format_count

_MAX_CELL_WIDTH = 40


@processor
def printer(
    package: Package,
    *,
    num_rows: int = 10,
    last_rows: int | None = None,
    fields: list[str] | None = None,
    resources: Selector = None,
) -> None:
    """Show the first and the last rows of each resource, and pass them all on.

    num_rows, last_rows: The number of rows from the start, and from the end; by default they are equal
    fields: The fields to show
    """
    tail_length = max(0, num_rows if last_rows is None else last_rows)

    def sample_batches(table: Resource, batches: Iterator[Batch]) -> Iterator[Batch]:
        names = [name for name in table.fields if fields is None or name in fields]
        head: list[list[str]] = []
        tail = deque[list[str]](maxlen=tail_length)
        row_count = 0
        for batch in batches:
            head_rows = batch.slice(0, num_rows - len(head))
            head += _format_rows(head_rows, names)
            tail += _format_rows(batch.slice(max(len(head_rows), len(batch) - tail_length), len(batch)), names)
            row_count += len(batch)
            yield batch
        header = [["#", *names], ["", *(f"({table.fields[name].type})" for name in names)]]
        ellipsis = [["..."]] if row_count > len(head) + len(tail) else []
        text = _align_columns([*header, *head, *ellipsis, *tail])
        package.notice(f"{table.name}, {format_count(row_count, 'row')}\n{text}")

    for table in package.select(resources):
        table.replace(sample_batches(table, table.batches()))


def _format_rows(batch: Batch, names: list[str]) -> list[list[str]]:
    row_numbers = range(batch.start + 1, batch.start + 1 + len(batch))
    rows = zip(row_numbers, *(batch.get_column(name).to_python() for name in names), strict=True)
    return [list(map(_format_cell, row)) for row in rows]


def _format_cell(value: object) -> str:
    text = "" if value is None else str(value)
    return (text if len(text) <= _MAX_CELL_WIDTH else text[: _MAX_CELL_WIDTH - 1] + "…").replace("\n", "\\n")


def _align_columns(rows: list[list[str]]) -> str:
    widths = [max(len(row[index]) for row in rows if index < len(row)) for index in range(len(rows[0]))]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows)
