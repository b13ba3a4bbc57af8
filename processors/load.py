from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, TypedDict, Unpack

from streamdag import (
    Address,
    DatasetRead,
    Descriptor,
    FieldProperties,
    Package,
    Selector,
    SourceTraits,
    StepTraits,
    processor,
    to_name_list,
)
from streamdag.sdk import (
    Duration,
    SchemaOptions,
    SpecError,
    StoredPackage,
    add_source_resource,
    add_stored_resources,
    is_package,
    number_duplicate_names,
    parse_key_fields,
)


class FileFields(TypedDict, total=False):
    name: str
    path: str
    modification_time: str


class ReadOptions(TypedDict, total=False):
    """
    format: One of the [formats](data.md#formats); by default, detected from the file's suffix
    compression: `gz`, `bz2`, `xz` or `zip`; by default, detected from the file's suffix
    filename: The member of a zip to read, or a glob of members. `data.zip#orders.csv` is equivalent
    suffixes: Reads the files with these suffixes in the local directory `from`, or the file `from` with one of them
        optionally appended. A subdirectory such as `day=2024-01-01` adds a column
    origin_field: Adds a field of this name, with the file or sheet that each row came from
    file_fields: Adds fields with each file's `name`, `path` or `modification_time`: `{modification_time: modified_at}`.
        A file's own column of that name takes precedence
    http_headers: Headers to send with a download
    encoding: `utf-8` by default
    delimiter, quotechar, escapechar, doublequote, skipinitialspace: CSV's dialect. `quotechar: ''` disables quoting
    headers: The header's row number; `[first, last]` for several rows; a list of names; or `null` for none
    multiline_headers_joiner: The separator between the parts of a header of several rows; by default a space
    skip_rows: Row numbers, from the end if negative; text that starts a row; `{type: regex, value: …}`
    strip: Whether spaces around text are removed. True for CSV and workbooks, and false for JSON and databases
    sheet: A workbook's sheet: its number from 1, its name, or a regular expression for several
    fill_merged_cells: Copies the value of a merged range to each of its cells
    ignore_uncalculated_formulas: Reads a workbook's formulas that have no stored result as empty cells
    property: The path of the array of rows in a JSON object, such as `result.items`
    table, order_by, query: A database's table and the SQL that orders it; or a whole `select`
    options: Options for a plugin's reader
    preserve_formatting, adjust_floating_point_error, multiline_headers_duplicates, selector, raw_html, pick_rows,
        offset_rows, pick_fields, skip_fields, limit_fields, offset_fields, pick_columns, skip_columns,
        ignore_listed_headers, ignore_not_listed_headers: With any of these, tabulator reads the file, as in dpp
    """

    format: str | None
    compression: Literal["gz", "bz2", "xz", "zip"] | None
    filename: str
    suffixes: list[str]
    origin_field: str
    file_fields: FileFields
    http_headers: dict[str, str]
    encoding: str | None
    delimiter: str | None
    quotechar: str | None
    escapechar: str | None
    doublequote: bool
    skipinitialspace: bool
    headers: int | Sequence[int | str] | Literal["auto"] | None
    multiline_headers_joiner: str
    skip_rows: Sequence[Any] | int | None
    strip: bool
    sheet: int | str
    fill_merged_cells: bool
    ignore_uncalculated_formulas: bool
    property: str
    table: str
    order_by: str
    query: str
    options: dict[str, Any]
    preserve_formatting: Any
    adjust_floating_point_error: Any
    multiline_headers_duplicates: Any
    selector: Any
    raw_html: Any
    pick_rows: Any
    offset_rows: Any
    pick_fields: Any
    skip_fields: Any
    limit_fields: Any
    offset_fields: Any
    pick_columns: Any
    skip_columns: Any
    ignore_listed_headers: Any
    ignore_not_listed_headers: Any


def get_traits(
    from_: str,
    name: str | None,
    limit_rows: int | None,
    override_schema: Descriptor | None,
    watermark: str | list[str] | None,
    table: str | None,
    query: str | None,
    filename: str | None,
) -> StepTraits:
    source = SourceTraits(
        resource_name=name,
        watermark_columns=to_name_list(watermark),
        row_limit=limit_rows or None,
        is_partitionable=True,
        accepts_type_hints=True,
    )
    return StepTraits(
        datasets_read=[DatasetRead(from_, table=table, query=query, member=filename)],
        source=source,
        primary_key=to_name_list((override_schema or {}).get("primaryKey")),
    )


@processor(traits=get_traits)
def load(
    package: Package,
    *,
    from_: Address,
    name: str | None = None,
    limit_rows: int | None = None,
    deduplicate_headers: bool = False,
    deduplicate_headers_case_sensitive: bool = True,
    deduplicate_headers_format: str = " (%s)",
    force_strings: bool = False,
    infer_strategy: Literal["full", "strings", "pytypes"] = "full",
    cast_strategy: Literal["nothing", "strings", "schema"] = "nothing",
    validate: bool = False,
    override_schema: Descriptor | None = None,
    override_fields: dict[str, FieldProperties] | None = None,
    resources: Selector = None,
    watermark: str | list[str] | None = None,
    look_back: Duration | None = None,
    late_rows: Literal["fail", "load", "skip"] | None = None,
    **options: Unpack[ReadOptions],
) -> None:
    """Add a file, the files of a glob, or a database's table as a resource. [Data](data.md) has the details.

    If `from` is a `datapackage.json`, or a zip with one, it adds that package's resources as `load_resource` does.

    from_: An address
    name: The resource's name; by default the file's or the table's, in lower-case ASCII
    limit_rows: The maximum number of rows to read; 0 is no limit
    deduplicate_headers: Numbers repeated headers: `a (1)`, `a (2)`
    deduplicate_headers_format, deduplicate_headers_case_sensitive: The suffix; and whether `a` differs from `A`
    force_strings, infer_strategy: With `true`, or a strategy other than `full`, every field is a string
    validate, cast_strategy: With `true`, or `schema`, values are cast immediately. With `strings`, they become text
    override_schema: Properties of the schema, such as `{missingValues: [NA]}`
    override_fields: Properties of fields, by name
    resources: For a data package, which resources to add
    watermark: A column or a list, by which [only new rows](incremental.md#watermarks) are loaded
    look_back: How far below the watermark to look for late rows: `2h`, or for a column of numbers, `100`
    late_rows: What to do with a [late row](incremental.md#late-rows). By default `fail`; or `skip` for a database, or
        with a `look_back`
    """
    context = package.context
    if "suffixes" in options:
        options["suffixes"] = [suffix.removeprefix(".") for suffix in options["suffixes"]]
    selects_files = options.get("filename") or options.get("suffixes")
    if options.get("format") == "datapackage" or (not selects_files and is_package(from_, context.sources)):
        if watermark or context.task.source.partition:
            raise SpecError(
                "A `watermark` or a `split` needs files or a table, not a data package.", code="unsupported"
            )
        add_stored_resources(package, StoredPackage(from_, context.sources), resources, row_limit=limit_rows)
        return
    number_duplicates = partial(
        number_duplicate_names, pattern=deduplicate_headers_format, case_sensitive=deduplicate_headers_case_sensitive
    )
    schema_options = SchemaOptions(
        properties=override_schema,
        fields=override_fields,
        infers_types=not force_strings and infer_strategy == "full",
        casts_to_text=force_strings or "strings" in (infer_strategy, cast_strategy),
    )
    add_source_resource(
        package,
        from_,
        options,
        name=name,
        row_limit=limit_rows,
        rename_duplicates=number_duplicates if deduplicate_headers else None,
        schema_options=schema_options,
        validates=validate or cast_strategy == "schema",
        watermark_columns=parse_key_fields(watermark) if watermark else (),
        look_back=look_back,
        late_rows=late_rows,
    )
