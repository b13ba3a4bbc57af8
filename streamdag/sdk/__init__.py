"""The part of the processor API beyond `streamdag`'s own names: the step's context, operators and descriptor helpers.

The standard processors import only from `streamdag` and from here. Each name is imported on first use.
"""

lazy from streamdag.columnar.field import parse_schema_fields
lazy from streamdag.columnar.field_merging import merge_fields
lazy from streamdag.columnar.text_order import validate_text_order
lazy from streamdag.compute.aggregates import AGGREGATES, Aggregate, Count, First, Last
lazy from streamdag.compute.computed_columns import plan_computed_column, split_wide_results
lazy from streamdag.compute.deduplication import keep_first_rows, keep_latest_rows
lazy from streamdag.compute.join import (
    AggregateLabel,
    GroupJoin,
    JoinMode,
    RowKey,
    aggregate_by_key,
    build_join_keys,
    get_label_name,
)
lazy from streamdag.compute.literal_matching import find_unparseable_literals, match_literals
lazy from streamdag.compute.reshaping import melt_batches, project_batches
lazy from streamdag.compute.rounding import create_decimal_rounder
lazy from streamdag.compute.row_keys import ROW_NUMBER, NullableKey, TupleKey
lazy from streamdag.compute.row_sorting import sort_rows
lazy from streamdag.compute.sql.query import SqlQuery
lazy from streamdag.compute.sql.result_schema import add_keys, build_fields, get_output_names
lazy from streamdag.compute.sql.staged_tables import StagedTable
lazy from streamdag.compute.template import Template
lazy from streamdag.compute.text_editing import apply_substitutions, compile_substitution, uncast_columns
lazy from streamdag.errors import DataError, SpecError, format_count, format_list, format_suggestion
lazy from streamdag.formats.datapackage.stored_package import StoredPackage, is_package
lazy from streamdag.formats.grid import number_duplicate_names
lazy from streamdag.model.descriptor import (
    ABSENT_PARENTS,
    ADDRESS,
    INFERRED,
    PRESERVES_EMPTY_STRINGS,
    STREAMED_FROM,
    STREAMING,
    declare_field_properties,
    find_duplicates,
)
lazy from streamdag.model.identifiers import query_mentions_table
lazy from streamdag.model.increments import concatenate_increments
lazy from streamdag.model.keys import Key, get_declared_keys, get_key_fields, parse_key_fields, rename_in_keys
lazy from streamdag.model.parameter_types import Duration, OnError
lazy from streamdag.model.storage_types import STORAGE_TYPE, format_decimal_type
lazy from streamdag.sdk.context import StepContext
lazy from streamdag.sdk.dumps.outputs import DirectoryOutput, ZipOutput
lazy from streamdag.sdk.dumps.package_dump import dump_package
lazy from streamdag.sdk.dumps.table_dump import dump_tables
lazy from streamdag.sdk.dumps.table_planning import get_primary_key
lazy from streamdag.sdk.dumps.validation import validate_declared_fields
lazy from streamdag.sdk.loading.remote_resource import has_unread_source, stream_remote_resource
lazy from streamdag.sdk.loading.source_resource import add_source_resource
lazy from streamdag.sdk.loading.source_schema import SchemaOptions
lazy from streamdag.sdk.loading.stored_resources import add_stored_resources, load_stored_resources
lazy from streamdag.sdk.quarantine import RowFilter
lazy from streamdag.sdk.query_increments import derive_query_increment
lazy from streamdag.sdk.resource import Origin, resolve_field_name
lazy from streamdag.sdk.row_errors import handle_row_errors, validate_error_limit
lazy from streamdag.sdk.schema_edits import remove_fields, remove_from_schema, update_descriptor, validate_unique_names
lazy from streamdag.sdk.selection import describe_unmatched_pattern, match_names, validate_field_patterns
lazy from streamdag.validation.constraints import ConstraintChecker

__all__ = [
    "ABSENT_PARENTS",
    "ADDRESS",
    "AGGREGATES",
    "INFERRED",
    "PRESERVES_EMPTY_STRINGS",
    "ROW_NUMBER",
    "STORAGE_TYPE",
    "STREAMED_FROM",
    "STREAMING",
    "Aggregate",
    "AggregateLabel",
    "ConstraintChecker",
    "Count",
    "DataError",
    "DirectoryOutput",
    "Duration",
    "First",
    "GroupJoin",
    "JoinMode",
    "Key",
    "Last",
    "NullableKey",
    "OnError",
    "Origin",
    "RowFilter",
    "RowKey",
    "SchemaOptions",
    "SpecError",
    "SqlQuery",
    "StagedTable",
    "StepContext",
    "StoredPackage",
    "Template",
    "TupleKey",
    "ZipOutput",
    "add_keys",
    "add_source_resource",
    "add_stored_resources",
    "aggregate_by_key",
    "apply_substitutions",
    "build_fields",
    "build_join_keys",
    "compile_substitution",
    "concatenate_increments",
    "create_decimal_rounder",
    "declare_field_properties",
    "derive_query_increment",
    "describe_unmatched_pattern",
    "dump_package",
    "dump_tables",
    "find_duplicates",
    "find_unparseable_literals",
    "format_count",
    "format_decimal_type",
    "format_list",
    "format_suggestion",
    "get_declared_keys",
    "get_key_fields",
    "get_label_name",
    "get_output_names",
    "get_primary_key",
    "handle_row_errors",
    "has_unread_source",
    "is_package",
    "keep_first_rows",
    "keep_latest_rows",
    "load_stored_resources",
    "match_literals",
    "match_names",
    "melt_batches",
    "merge_fields",
    "number_duplicate_names",
    "parse_key_fields",
    "parse_schema_fields",
    "plan_computed_column",
    "project_batches",
    "query_mentions_table",
    "remove_fields",
    "remove_from_schema",
    "rename_in_keys",
    "resolve_field_name",
    "sort_rows",
    "split_wide_results",
    "stream_remote_resource",
    "uncast_columns",
    "update_descriptor",
    "validate_declared_fields",
    "validate_error_limit",
    "validate_field_patterns",
    "validate_text_order",
    "validate_unique_names",
]
