"""Dumping a package to files. The standard processors and dpp's dumper classes both use this."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from streamdag.columnar.batch import Batch, bind_batches
from streamdag.errors import DataError, SpecError, format_list, format_suggestion
from streamdag.formats.uncast_text import UncastTextWriter
from streamdag.formats.writers.csv import Writer as CsvWriter
from streamdag.formats.writing import Writer, WriterSettings, find_writer, list_compressed_formats
from streamdag.model.descriptor import (
    ADDRESS,
    EXTERNAL_FOREIGN_KEYS,
    INSTANCE,
    REJECTED,
    STREAMED_FROM,
    STREAMING,
    Descriptor,
    find_duplicates,
    get_streamed_resources,
    to_json,
)
from streamdag.model.storage_types import remove_json_hint
from streamdag.registry import ExtensionType, list_extension_names
from streamdag.sdk.context import StepContext
from streamdag.sdk.dumps.counters import PackageCounters, add_digest_to_path, set_nested_value
from streamdag.sdk.dumps.outputs import PackageOutput
from streamdag.sdk.dumps.public_descriptor import redact_descriptor
from streamdag.sdk.dumps.validation import validate_declared_fields
from streamdag.sdk.key_sets import request_key_check
from streamdag.sdk.package import Package
from streamdag.storage.addresses import DESCRIPTOR_FILE, validate_package_path
from streamdag.storage.staging import FileMove, StagedFile
from streamdag.validation.constraints import ConstraintChecker
lazy from streamdag.formats.formatter_writer import create_formatter_writer
lazy from streamdag.sdk.dumps.copied_files import check_copied_file


def dump_package(
    package: Package, output: PackageOutput, options: Mapping[str, Any], *, is_legacy: bool = False
) -> None:
    """Validate every row, and stage `package` in `output`, to be published if the whole run succeeds.

    `options` are the parameters of the dump's step. `is_legacy` selects the behaviour of dpp's older dumpers.
    """
    dump = PackageDump(package.context, output, options, is_legacy=is_legacy)
    dump.prepare(package.sync_descriptor())
    for table in package.select():
        table.replace(dump.write_rows(table.descriptor, table.batches()))

    def finish_dump() -> None:
        descriptor = package.sync_descriptor()
        if dump.copies_files:
            dump.copy_files(descriptor)
        package.stats.update(dump.write_descriptor(descriptor))
        package.context.outputs.package_url = output.close()

    package.at_end(finish_dump)


class PackageDump:
    """The stages of `dump_package`, which a dpp dumper class calls separately."""

    def __init__(
        self, context: StepContext, output: PackageOutput, options: Mapping[str, Any], *, is_legacy: bool
    ) -> None:
        self._context = context
        self._output = output
        self._options = options
        self._is_legacy = is_legacy
        self._counters = PackageCounters(options.get("counters") or {})
        self._log_notice_once = cache(context.log_notice)  # the descriptor is serialized more than once
        self.writers: dict[str, Writer] = {}
        self.copies_files = bool(options.get("handle_non_tabular", not is_legacy))

    def prepare(self, package: Descriptor) -> None:
        """Set the format and the path of each resource in `package`. Call it before the descriptor is sent."""
        tables = get_streamed_resources(package)
        _validate_unique("resource is named", [resource["name"] for resource in package["resources"]])
        copied_tables = [
            resource for resource in filter(self._is_copied_file, package["resources"]) if _has_schema(resource)
        ]
        self._key_sets = request_key_check(self._context, tables + copied_tables)
        settings = WriterSettings(self._options, self._context.run_directory, has_spaced_datetimes=self._is_legacy)
        for table in tables:
            field_names = [field["name"] for field in table["schema"]["fields"]]
            _validate_unique(f"field of {table['name']!r} is named", field_names)
            if writer_class := self._find_writer_class(table):
                writer_class = UncastTextWriter.mix_into(writer_class) if self._is_legacy else writer_class
                table["path"] = _get_declared_path(table)
                self.writers[table["name"]] = writer = writer_class(table, settings)
                if writer.format:
                    table["path"] = str(PurePosixPath(table["path"]).with_suffix(f".{writer.format}"))
        paths = [_get_validated_path(resource) for resource in package["resources"] if self._has_file(resource)]
        paths = [str(PurePosixPath(path)) for path in (*paths, DESCRIPTOR_FILE)]
        _validate_unique("file would be written to", [path.casefold() for path in paths])
        directories = {str(parent) for path in paths for parent in PurePosixPath(path).parents}
        if conflicts := directories.intersection(paths):
            message = f"{min(conflicts)} would be both a file and a directory. Give each resource a distinct path."
            raise DataError(message, code="path-conflict")
        self._output.declare_files(paths)

    def write_rows(self, table: Descriptor, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Validate, write and yield each of the `batches` of `table`."""
        batches = bind_batches(batches, table)
        if not (writer := self.writers.get(table["name"])):
            yield from map(self._key_sets.spill_batch, batches)
            return
        check_constraints = ConstraintChecker(writer.fields)
        row_count = 0
        file = self._output.open_file(_get_validated_path(table))
        writer.start(file)
        for batch in batches:
            validate_declared_fields(batch)
            cast_batch = check_constraints(batch)
            self._key_sets.spill_batch(cast_batch)
            row_count += len(batch)
            if isinstance(writer, UncastTextWriter):
                writer.write_uncast(batch, cast_batch)
                yield batch
            else:
                writer.write(cast_batch)
                yield cast_batch
        writer.finish()
        self._counters.add(table, "rowcount", row_count)
        self._record_lineage(table, row_count, self._finish_file(table, file), writer.field_names_by_title)

    def check_rows(self, table: Descriptor, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Validate the batches that a dumper subclass writes with a formatter, and describe its file in the schema."""
        writer = self.writers[table["name"]]
        assert isinstance(writer, UncastTextWriter)
        batches = bind_batches(batches, table)
        check_constraints = ConstraintChecker(writer.fields)
        writer.apply_output_schema()
        for batch in batches:
            validate_declared_fields(batch)
            writer.merge_uncast_text(batch, self._key_sets.spill_batch(check_constraints(batch)))
            yield batch
        writer.describe_uncast_text()

    def record_external_file(self, table: Descriptor, row_count: int, size: int) -> None:
        """Add the file of `table` to the totals, unless `write_rows` has written it."""
        if table["name"] in self.writers and table["name"] not in self._counters.counted_resources:
            self._counters.add(table, "rowcount", row_count)
            self._counters.add(table, "bytes", size)
            self._record_lineage(table, row_count, size, {})

    def copy_files(self, package: Descriptor) -> None:
        """Copy the file of each resource that is not streamed, after checking it against its schema, if any."""
        self.copies_files = True
        for resource in filter(self._is_copied_file, package["resources"]):
            if resource["name"] not in self._counters.counted_resources:
                file = self._output.open_file(_get_validated_path(resource))
                address = get_source_address(resource)
                source = self._context.sources.fetch_file(address, headers=resource.get("http_headers"))
                if _has_schema(resource):
                    check_copied_file(self._context, resource, source, self._key_sets)
                file.copy_from(source.path)
                self._finish_file(resource, file)

    def set_package_counters(self, package: Descriptor) -> str:
        """Store the totals and the descriptor's hash in `package`, and return that hash."""
        for name, total in self._counters.totals.items():
            self._counters.store(package, "datapackage", name, total)
        self._counters.store(package, "datapackage", "hash", None)
        digest = hashlib.md5(self._serialize_descriptor(package, None), usedforsecurity=False).hexdigest()
        self._counters.store(package, "datapackage", "hash", digest)
        return digest

    def write_descriptor(self, package: Descriptor) -> dict[str, Any]:
        """Write the quarantined rows and the descriptor, and return the dump's stats."""
        package.setdefault("profile", "data-package")
        set_nested_value(package, INSTANCE, self._context.task.run.instance)
        set_nested_value(package, REJECTED, list(self._write_quarantined_rows(package)) or None)
        digest = self.set_package_counters(package)
        indent = 2 if self._options.get("pretty_descriptor", not self._is_legacy) else None
        file = self._output.open_file(DESCRIPTOR_FILE)
        file.write(self._serialize_descriptor(package, indent))
        self._output.add_file(file.close(), DESCRIPTOR_FILE)
        totals = self._counters.totals
        return {
            "bytes": totals["bytes"],
            "count_of_rows": totals["rowcount"],
            "hash": digest,
            "dataset_name": package.get("name"),
        }

    def _write_quarantined_rows(self, package: Descriptor) -> Iterator[Descriptor]:
        """Write a CSV file for each resource that has quarantined rows, and yield its descriptor."""
        tables = {table["name"]: table for table in get_streamed_resources(package) if table["name"] in self.writers}
        paths = [resource["path"] for resource in package["resources"] if isinstance(resource.get("path"), str)]
        for table, batches in self._context.quarantines.read_tables(tables.values()):
            table_path = PurePosixPath(tables.get(table["name"], {}).get("path", f"{table['name']}.csv"))
            path = table.setdefault("path", str(table_path.with_suffix(".rejected.csv")))
            paths.append(path)
            _validate_unique("file would be written to", [other for other in paths if other == path])
            file = self._output.open_file(_get_validated_path(table))
            self._output.add_file(write_csv_table(table, batches, file, self._context.run_directory), path)
            self._record_lineage(table, table["count_of_rows"], table["bytes"], {}, is_quarantine=True)
            yield table

    def _find_writer_class(self, table: Descriptor) -> type[Writer] | None:
        """Return None if the format of `table` comes from its path, and is unknown."""
        is_forced = self._options.get("force_format", True)
        if is_forced:
            format_name = self._options.get("format", "csv")
        else:
            format_name = PurePosixPath(_get_declared_path(table)).suffix[1:] or "csv"
        if is_forced and self._options.get("compression") and not _supports_compression(format_name.lower()):
            choices = " or ".join(f"`format: {choice}`" for choice in list_compressed_formats())
            message = f"`compression` applies only to {choices}; the format is {format_name!r}. Remove `compression`."
            raise SpecError(message, code="invalid-parameter")
        if formatter := (self._options.get("file_formatters") or {}).get(format_name):
            return create_formatter_writer(formatter)
        if writer_class := find_writer(format_name.lower()):
            return writer_class
        if is_forced:
            suggestion = format_suggestion(format_name, list_extension_names(ExtensionType.WRITER))
            raise SpecError(f"streamdag cannot write the format {format_name!r}. {suggestion}", code="unknown-format")
        self._context.log_notice(
            f"Resource {table['name']!r} is left out, as streamdag cannot write {format_name!r} files."
        )
        return None

    def _has_file(self, resource: Descriptor) -> bool:
        return resource["name"] in self.writers or self._is_copied_file(resource)

    def _is_copied_file(self, resource: Descriptor) -> bool:
        """Return whether `resource` is not streamed, and has a source file to copy to a path in the package."""
        path = resource.get("path", "_")
        has_file = isinstance(resource.get(STREAMED_FROM), str) and path != "_" and "://" not in str(path)
        return self.copies_files and has_file and not resource.get(STREAMING)

    def _finish_file(self, resource: Descriptor, file: StagedFile) -> int:
        """Close `file`, add it to the output, and return its size."""
        move = file.close()
        self._counters.add(resource, "bytes", move.size)
        self._counters.store(resource, "resource", "hash", move.md5)
        if self._options.get("add_filehash_to_path"):
            resource["path"] = add_digest_to_path(resource["path"], move.md5)
        self._output.add_file(move, resource["path"])
        return move.size

    def _record_lineage(
        self,
        table: Descriptor,
        row_count: int,
        size: int,
        fields_by_header: dict[str, str],
        *,
        is_quarantine: bool = False,
    ) -> None:
        if location := self._output.get_location(table["path"]):
            self._context.tracer.record_file(location, table, row_count, size, fields_by_header, rejected=is_quarantine)

    def _serialize_descriptor(self, package: Descriptor, indent: int | None) -> bytes:
        resources = [
            self._build_published_resource(resource)
            for resource in package["resources"]
            if resource["name"] in self.writers or not resource.get(STREAMING)
        ]
        copied_names = {*self.writers, *(resource["name"] for resource in filter(self._has_file, package["resources"]))}
        public_package = redact_descriptor({**package, "resources": resources}, copied_names, self._log_notice_once)
        return to_json(public_package, indent=indent, sort_keys=True).encode()

    def _build_published_resource(self, resource: Descriptor) -> Descriptor:
        resource = dict(resource)
        if isinstance(resource.get("schema"), dict):
            resource["schema"] = _separate_external_foreign_keys(resource["schema"])
        if resource["name"] in self.writers and not _stores_json_values(str(resource.get("format"))):
            fields = list(map(remove_json_hint, resource["schema"]["fields"]))
            resource["schema"] = {**resource["schema"], "fields": fields}
        if STREAMED_FROM in resource:
            resource[STREAMED_FROM] = get_source_address(resource)
        resource.pop(ADDRESS, None)
        if self._is_legacy:
            resource.pop(STREAMING, None)
        return resource


def write_csv_table(
    table: Descriptor, batches: Iterable[Batch], file: StagedFile, temporary_directory: Path
) -> FileMove:
    """Validate `batches` and write them to `file` as CSV. Update `table` to describe that file."""
    writer = CsvWriter(table, WriterSettings({}, temporary_directory))
    row_count = 0
    writer.start(file)
    for batch in map(ConstraintChecker(writer.fields), batches):
        writer.write(batch)
        row_count += len(batch)
    writer.finish()
    move = file.close()
    table.update(bytes=move.size, hash=move.md5, count_of_rows=row_count)
    return move


def get_source_address(resource: Descriptor) -> str:
    """Return the address of a resource's file as the spec gives it, unless a step has since changed its location."""
    declared, resolved = resource.get(ADDRESS) or (None, None)
    return str(declared if resolved == resource[STREAMED_FROM] else resource[STREAMED_FROM])


def _separate_external_foreign_keys(schema: Descriptor) -> Descriptor:
    """Move the foreign keys to other pipelines out of `foreignKeys`, where the standard does not allow them."""
    keys = schema.get("foreignKeys") or []
    if not (external_keys := [key for key in keys if key["reference"].get("pipeline")]):
        return schema
    schema = {**schema, EXTERNAL_FOREIGN_KEYS: external_keys}
    schema["foreignKeys"] = [key for key in keys if key not in external_keys]
    if not schema["foreignKeys"]:
        del schema["foreignKeys"]
    return schema


def _has_schema(resource: Descriptor) -> bool:
    return isinstance(resource.get("schema"), dict) and bool(resource["schema"].get("fields"))


def _validate_unique(description: str, names: list[str]) -> None:
    if duplicates := find_duplicates(names):
        message = f"More than one {description} {format_list(duplicates)}. Give each a distinct name or path."
        raise DataError(message, code="duplicate-name")


def _supports_compression(format_name: str) -> bool:
    writer_class = find_writer(format_name)
    return bool(writer_class and writer_class.supports_compression)


def _stores_json_values(format_name: str) -> bool:
    writer_class = find_writer(format_name)
    return bool(writer_class and writer_class.stores_json_values)


def _get_declared_path(table: Descriptor) -> str:
    path = table.get("path")
    is_local_file = isinstance(path, str) and path != "_" and "://" not in path and PurePosixPath(path).name
    return str(path) if is_local_file else f"{table['name']}.csv"


def _get_validated_path(resource: Descriptor) -> str:
    return validate_package_path(resource["path"], f"Resource {resource['name']!r}")
