"""Reading the rows of a resource whose descriptor has an address, as text, with dpp's rules."""

from collections.abc import Iterator
from functools import partial

from streamdag.columnar.batch import Batch, limit_batches
from streamdag.columnar.casting import to_text_column
from streamdag.columnar.column import Column
from streamdag.connectors.source import create_source
from streamdag.connectors.source_reading import read_source
from streamdag.errors import DataError, NotFoundError, format_list
from streamdag.formats.reading import create_read_request
from streamdag.formats.table import Table
from streamdag.model.descriptor import STREAMED_FROM, STREAMING, Descriptor
from streamdag.sdk.dumps.package_dump import get_source_address
from streamdag.sdk.loading.source_resource import log_table_notice
from streamdag.sdk.package import Package
from streamdag.sdk.resource import Resource
from streamdag.validation.constraints import ConstraintChecker


def has_unread_source(resource: Resource) -> bool:
    return STREAMED_FROM in resource.descriptor and not resource.descriptor.get(STREAMING)


def stream_remote_resource(package: Package, resource: Resource, *, ignore_missing: bool, row_limit: int) -> None:
    """Give `resource` the rows at its address. With `ignore_missing`, a missing file gives it no rows."""
    descriptor = resource.descriptor
    options = dict(descriptor)
    address = get_source_address(descriptor)
    descriptor.pop("http_headers", None)
    descriptor[STREAMING] = True
    if descriptor.get("path") in (None, "_"):
        descriptor["path"] = f"data/{resource.name}.csv"
    try:
        table = _read_table(package, address, options)
    except NotFoundError as error:
        if address and not ignore_missing:
            raise
        package.notice(f"Resource {resource.name!r} has no rows. {error}")
        descriptor.setdefault("schema", {"fields": [{"name": "data", "type": "string"}]})
        return
    column_names = table.list_used_column_names()
    constants = dict(sorted((str(name), value) for name, value in (descriptor.get("constants") or {}).items()))
    headers = _number_duplicate_headers([*column_names, *constants])
    schema = descriptor.setdefault("schema", {"fields": [{"name": name, "type": "string"} for name in headers]})
    if len(schema["fields"]) != len(headers):
        raise DataError(
            f"{table.source_name} has the columns {format_list(headers)}, "
            f"but the schema has {format_list(resource.fields)}.",
            code="schema-mismatch",
        )
    field_names = headers if set(headers) == set(resource.fields) else list(resource.fields)
    resource.read_from(address, **options | ({} if field_names == headers else {"headers": field_names}))
    resource.derive(dict.fromkeys(field_names[len(column_names) :], ()))
    batches = _read_text_batches(table, column_names, list(constants.values()), field_names)
    resource.replace(limit_batches(batches, row_limit))
    resource.map_batches(ConstraintChecker(resource.fields.values()))
    package.at_end(partial(log_table_notice, package, table))


def _read_table(package: Package, address: str, options: Descriptor) -> Table:
    context = package.context
    request = create_read_request(
        options,
        context.batch_bytes,
        context.create_spool,
        rename_duplicates=_number_duplicate_headers,
        short_rows="footer",
    )
    if not address:
        raise NotFoundError("It has no `url`.")
    return read_source(create_source(address, options, context.sources), request).table


def _read_text_batches(
    table: Table, column_names: list[str], constants: list[object], field_names: list[str]
) -> Iterator[Batch]:
    for batch in table.read_batches():
        columns = [batch.columns[name] for name in column_names]
        columns += [Column.repeat(value, len(batch)) for value in constants]
        text_columns = dict(zip(field_names, map(to_text_column, columns), strict=True))
        yield Batch(text_columns, len(batch), batch.source, batch.lines)


def _number_duplicate_headers(headers: list[str]) -> list[str]:
    """Rename repeated headers to `a`, `a_1`, `a_2`."""
    suffixes: dict[str, int] = {}
    for header in headers:
        name = header
        while name in suffixes:
            suffixes[header] += 1
            name = f"{header}_{suffixes[header]}"
        suffixes[name] = 0
    return list(suffixes)
