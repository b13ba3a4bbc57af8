"""Adding a source's table to a package as a new resource."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from glob import has_magic
from typing import Any, NamedTuple

lazy from text_unidecode import unidecode

from streamdag.columnar.batch import Batch, limit_batches
from streamdag.columnar.casting import to_nullable_text, to_text_column
from streamdag.columnar.column import Column
from streamdag.connectors.filesystem.source import Source as FilesystemSource
from streamdag.connectors.source import WHOLE_SOURCE, Source, create_source
from streamdag.connectors.source_reading import read_source
from streamdag.errors import SpecError
from streamdag.formats.field_inference import FieldDeclarations, parse_hinted_fields
from streamdag.formats.reading import create_read_request
from streamdag.formats.table import ConcatenatedTable, EmptyTable, Table
from streamdag.model.descriptor import STREAMED_FROM, STREAMING, Descriptor
from streamdag.model.increments import Increment, MergeRule
from streamdag.model.step_results import PartitionListing
from streamdag.model.step_task import LIST_PARTITIONS
from streamdag.model.watermarks import LateRows
from streamdag.registry import is_plugin_module
from streamdag.sdk.context import StepContext
from streamdag.sdk.loading.kept_types import apply_kept_types, get_kept_types, keep_date_formats
from streamdag.sdk.loading.source_schema import SchemaOptions, get_field_declarations, infer_schema
from streamdag.sdk.package import Package
from streamdag.storage.addresses import get_file_name, is_database_url, redact_address, split_zip_member
from streamdag.storage.input_tracker import digest_value
from streamdag.validation.constraints import ConstraintChecker
lazy from streamdag.sdk.watermarks.reload_scope import widen_rule
lazy from streamdag.sdk.watermarks.row_filter import WatermarkFilter, WatermarkOptions
lazy from streamdag.sdk.watermarks.source_layouts import list_layouts


class _OpenTable(NamedTuple):
    table: Table
    partitions: Sequence[str]
    row_filter: WatermarkFilter | None
    declarations: FieldDeclarations
    schema: Descriptor


def add_source_resource(
    package: Package,
    address: str,
    options: Mapping[str, Any],
    *,
    name: str | None = None,
    row_limit: int | None = None,
    rename_duplicates: Callable[[list[str]], list[str]] | None = None,
    schema_options: SchemaOptions | None = None,
    validates: bool = False,
    watermark_columns: Sequence[str] = (),
    look_back: float | None = None,
    late_rows: LateRows | None = None,
) -> None:
    """Append the source at `address` to `package`. `options` go to the source and to the file's reader."""
    context = package.context
    schema_options = schema_options or SchemaOptions()
    request = create_read_request(
        options, context.batch_bytes, context.create_spool, rename_duplicates=rename_duplicates
    )
    request = replace(request, window=context.task.run.window, row_limit=row_limit or None)
    partition, shared_schema = context.task.source.partition or (None, {})
    source = create_source(address, options, context.sources)
    name = name or _get_default_name(source, options)
    stored, merge_rule = context.task.source.watermark, context.task.source.merge_rule
    kept_types = get_kept_types(stored)

    def open_table(rule: MergeRule | None) -> _OpenTable:
        """Open the source; and again, if its new rows show that a merge needs more of it."""
        row_filter = _create_watermark_filter(context, source, watermark_columns, look_back, late_rows, rule)
        filtered_request = request
        if row_filter:
            filtered_request = replace(
                request,
                lower_bounds=row_filter.lower_bounds,
                is_loaded=row_filter.is_loaded,
                knows_fields=bool(row_filter.fields),
            )
        table, partitions, skipped_files = read_source(source, filtered_request, partition)
        if shared_schema:
            table = _add_missing_columns(table, shared_schema["fields"])
        if row_filter:
            table = _restore_stored_fields(table, row_filter)
        table.column_names = table.column_names or list(schema_options.field_overrides)  # JSON without rows has none
        declarations = keep_date_formats(get_field_declarations(package, name, table, schema_options), kept_types)
        schema = shared_schema or infer_schema(table, declarations, schema_options, row_limit)
        if row_filter:
            row_filter.inferred_types = apply_kept_types(schema, table, declarations, kept_types)
        if row_filter and stored and rule and rule is merge_rule:
            is_filtered = any(bound and bound.is_queryable for bound in row_filter.lower_bounds.values())
            fields = parse_hinted_fields(schema, declarations.next_step)
            wider_rule = widen_rule(rule, stored, table.read_batches(), fields, skipped_files, is_filtered=is_filtered)
            if wider_rule != rule:
                return open_table(wider_rule)
        return _OpenTable(table, partitions, row_filter, declarations, schema)

    table, partitions, row_filter, declarations, schema = open_table(merge_rule)
    if context.task.source.partition == LIST_PARTITIONS:
        context.outputs.result = PartitionListing(tuple(partitions or [WHOLE_SOURCE]), schema)
        return

    field_names = dict.fromkeys(field["name"] for field in schema["fields"])
    batches: Iterable[Batch] = (
        batch.keep_columns(field_names) for batch in limit_batches(table.read_batches(), row_limit)
    )
    if row_filter:
        typed_names = list(filter(table.is_typed, field_names))
        layouts = list_layouts(table, field_names, options.get("origin_field"))
        batches = row_filter.filter_new_rows(name, batches, layouts, schema, declarations.next_step, typed_names)
    descriptor = {"name": name, "path": f"{name}.csv", "profile": "tabular-data-resource", "format": "csv"}
    resource = package.append(
        {**descriptor, "schema": schema, STREAMING: True, STREAMED_FROM: redact_address(address)}, batches
    )
    if row_filter and context.increments.source:
        resource.increment = replace(context.increments.source, watermark=name)
    elif partition is not None:
        resource.increment = Increment()
    if schema_options.casts_to_text:
        resource.map_batches(_cast_batch_to_text)
    elif not table.is_all_text:
        string_names = [field for field in field_names if declarations.get_properties(field).get("type") == "string"]
        resource.map_batches(partial(_cast_columns_to_text, string_names))
    if validates:
        resource.map_batches(ConstraintChecker(resource.fields.values()))
    package.at_end(partial(log_table_notice, package, table))


def log_table_notice(package: Package, table: Table) -> None:
    """Log the rows that reading `table` skipped or padded, if there were any."""
    if table.notice:
        package.notice(f"{table.source_name}: {table.notice}")


def _create_watermark_filter(
    context: StepContext,
    source: Source,
    columns: Sequence[str],
    look_back: float | None,
    late_rows: LateRows | None,
    merge_rule: MergeRule | None,
) -> WatermarkFilter | None:
    if (look_back or late_rows) and not columns:
        raise SpecError("`look_back` and `late_rows` need a `watermark`.", code="invalid-parameter")
    if not columns:
        return None
    is_database = is_database_url(source.location)
    # A merge reads the partitions of any other source again whole.
    allows_pushdown = late_rows in (None, "skip") and (is_database or not merge_rule)
    options = WatermarkOptions(
        columns,
        look_back or 0,
        late_rows or ("skip" if is_database or look_back is not None else "fail"),
        merge_rule=merge_rule,
        allows_pushdown=allows_pushdown,
        keeps_all_digests=not (is_database and allows_pushdown),
        is_edited_in_place=isinstance(source, FilesystemSource),
        options_digest=digest_value(sorted(item for item in source.options.items() if item[0] != "http_headers")),
    )
    return WatermarkFilter(context, options)


def _restore_stored_fields(table: Table, row_filter: WatermarkFilter) -> Table:
    """Give `table` the fields of the previous run, if it has no rows or some files were skipped."""
    fields = row_filter.fields
    if not any(map(len, table.read_batches())) and fields:
        table.column_names = [field["name"] for field in fields]
        table.generated_names = ()
        table.declared_fields = {field["name"]: field for field in fields}
    elif row_filter.skipped_file_count:
        return _add_missing_columns(table, fields)
    return table


def _add_missing_columns(table: Table, fields: Sequence[Descriptor]) -> Table:
    """Add the columns of `fields` that only the files that were not read have."""
    names = [field["name"] for field in fields]
    if set(names) <= set(table.column_names):
        return table
    unread_files = EmptyTable("the other files")
    unread_files.column_names = names
    unread_files.declared_fields = table.declared_fields
    # Neutral values, as a concatenation has each of these flags only if all its tables do.
    unread_files.is_all_text = unread_files.allows_decimal_comma = True
    unread_files.has_typed_strings = any(map(table.is_typed, table.column_names))
    return ConcatenatedTable([unread_files, table], table.source_name, None)


def _get_default_name(source: Source, options: Mapping[str, Any]) -> str:
    """Return the table's or the file's name, in the characters that the Data Package standard allows."""
    # The last segment of a plugin's URL may include its credentials and its query.
    location = source.name if is_plugin_module(type(source).__module__) else source.location
    archive, member = split_zip_member(location)
    file_name = get_file_name(archive if has_magic(member) or not member else member)
    stem = options.get("table", "" if is_database_url(location) else file_name.stem)
    ascii_stem = stem if stem.isascii() else unidecode(stem).strip()
    name = re.sub(r"[^-a-z0-9._]+", "_", ascii_stem.lower())
    return (name.strip("-_.") if has_magic(stem) else name) or "data"


def _cast_batch_to_text(batch: Batch) -> Batch:
    return replace(batch, columns={name: to_text_column(column) for name, column in batch.columns.items()})


def _cast_columns_to_text(names: list[str], batch: Batch) -> Batch:
    """Keep nulls. A workbook stores a code such as 10001 as a number, even if its field is declared a string."""
    columns = {name: batch.columns[name] for name in names}
    return batch.replace_columns({name: Column(to_nullable_text(column)) for name, column in columns.items()})
