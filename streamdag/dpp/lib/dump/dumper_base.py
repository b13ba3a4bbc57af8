"""`datapackage_pipelines.lib.dump.dumper_base`: the classes that custom dumpers extend."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import IO, Any

from streamdag.columnar.batch import Batch, bind_batches
from streamdag.columnar.field import parse_schema_fields
from streamdag.columnar.rows import BatchBuilder
from streamdag.dpp.lib.dump.file_formats import CSVFormat, JSONFormat
from streamdag.dpp.utilities.resources import get_path
from streamdag.dpp.wrapper import ResourceIterator, get_step_context, get_unread_items, ingest, spew
from streamdag.model.descriptor import Descriptor, get_streamed_resources, to_json
from streamdag.model.frozen_mappings import thaw_mappings
from streamdag.model.step_task import DPP_PACKAGE_URL_KEY, DPP_STATS_KEY
from streamdag.sdk.dumps.counters import (
    add_digest_to_path,
    get_nested_value,
    resolve_counter_properties,
    set_nested_value,
)
from streamdag.sdk.dumps.outputs import PackageOutput
from streamdag.sdk.dumps.package_dump import PackageDump
from streamdag.sdk.key_sets import request_key_check
from streamdag.storage.addresses import validate_package_path
from streamdag.storage.staging import FileMove
from streamdag.validation.constraints import ConstraintChecker

_STANDARD_FORMATTERS = {"csv": CSVFormat, "json": JSONFormat}


class DumperBase:
    """The base class of dpp dumpers, which validates rows before `handle_resource` receives them.

    `finalize` runs after the run's output is published.
    """

    overwrites_target = True  # a subclass that keeps the rows of earlier runs may follow a watermark
    # The dotted name of the descriptor property that holds each counter; None omits the counter.
    datapackage_rowcount: str | None
    datapackage_bytes: str | None
    datapackage_hash: str | None
    resource_rowcount: str | None
    resource_bytes: str | None
    resource_hash: str | None

    def __init__(self, debug: bool = False) -> None:
        self._parameters, self._package, self._resources = ingest()
        self._step_context = get_step_context()
        self.stats: dict[str, Any] = {}
        for attribute, property_name in resolve_counter_properties(self._parameters.get("counters") or {}).items():
            setattr(self, attribute, property_name)
        self.add_filehash_to_path = self._parameters.get("add-filehash-to-path", False)
        self.file_format_handlers = _STANDARD_FORMATTERS | (self._parameters.get("file-formatters") or {})

    def __call__(self) -> None:
        parameters = self._parameters
        self._validate_overwrite()
        self.initialize(parameters)
        package = thaw_mappings(self.prepare_datapackage(self._package, parameters))
        if type(self).finalize is not DumperBase.finalize:
            self._step_context.outputs.finalizers.append(self.finalize)
        resources = self.handle_resources(package, self._resources, parameters, self.stats)
        spew(package, self._close_after(resources), self.stats)

    def initialize(self, params: dict[str, Any]) -> None:
        """Set up the dumper from `params`. This hook runs before `prepare_datapackage`."""

    def prepare_datapackage(self, datapackage: Descriptor, params: dict[str, Any]) -> Descriptor:
        self._key_sets = request_key_check(self._step_context, get_streamed_resources(datapackage))
        return datapackage

    def handle_resources(
        self,
        datapackage: Descriptor,
        resource_iterator: Iterable[Any],
        parameters: dict[str, Any],
        stats: dict[str, Any],
    ) -> Iterator[Any]:
        set_nested_value(datapackage, self.datapackage_rowcount, 0)  # an earlier dump may have left its own count
        for resource in resource_iterator:
            rows = self.handle_resource(self._validate_resource(resource), resource.spec, parameters, datapackage)
            yield self.row_counter(datapackage, resource.spec, rows)
        self._set_package_counters(datapackage)
        self.handle_datapackage(datapackage, parameters, stats)

    def handle_resource(
        self, resource: Any, spec: Descriptor, parameters: dict[str, Any], datapackage: Descriptor
    ) -> Any:
        raise NotImplementedError

    def handle_datapackage(self, datapackage: Descriptor, parameters: dict[str, Any], stats: dict[str, Any]) -> None:
        stats.update(
            count_of_rows=self.get_attr(datapackage, self.datapackage_rowcount),
            bytes=self.get_attr(datapackage, self.datapackage_bytes),
            hash=self.get_attr(datapackage, self.datapackage_hash),
            dataset_name=datapackage.get("name"),
        )

    def finalize(self) -> None:
        """Finish the dump. This hook runs after the output is published."""

    def row_counter(self, datapackage: Descriptor, resource_spec: Descriptor, resource: Iterable[Any]) -> Any:
        """Return the rows of `resource`, and record their count in both descriptors after the last one."""

        def count_rows() -> Iterator[Batch]:
            row_count = 0
            for batch in _collect_batches(resource):
                row_count += len(batch)
                yield batch
            set_nested_value(resource_spec, self.resource_rowcount, row_count)
            self.inc_attr(datapackage, self.datapackage_rowcount, row_count)

        return ResourceIterator(resource_spec, count_rows())

    @staticmethod
    def schema_validator(resource: Any) -> Any:
        """Return the rows of `resource` unchanged. The first that does not conform to `resource.spec` raises."""

        def validate_batches() -> Iterator[Batch]:
            check_constraints = ConstraintChecker(parse_schema_fields(resource.spec["schema"]).values())
            for batch in bind_batches(_collect_batches(resource), resource.spec):
                check_constraints(batch)
                yield batch

        return ResourceIterator(resource.spec, validate_batches())

    @staticmethod
    def get_attr(obj: Descriptor, prop: str | None, default: Any = None) -> Any:
        return get_nested_value(obj, prop, default)

    @staticmethod
    def set_attr(obj: Descriptor, prop: str | None, value: Any) -> None:
        set_nested_value(obj, prop, value)

    @staticmethod
    def inc_attr(obj: Descriptor, prop: str | None, value: Any) -> None:
        set_nested_value(obj, prop, get_nested_value(obj, prop, 0) + value)

    @staticmethod
    def insert_hash_in_path(descriptor: Descriptor, hash: str) -> None:
        descriptor["path"] = add_digest_to_path(str(get_path(descriptor)), hash)

    def _validate_overwrite(self) -> None:
        self._step_context.task.output.overwrite_policy.validate_custom_dumper(self, self._parameters)

    def _validate_resource(self, resource: Any) -> Any:
        batches = bind_batches(_collect_batches(resource), resource.spec)
        if hasattr(self, "_key_sets"):
            batches = map(self._key_sets.spill_batch, batches)
        return DumperBase.schema_validator(ResourceIterator(resource.spec, batches))

    def _set_package_counters(self, datapackage: Descriptor) -> None:
        digest = hashlib.md5(to_json(datapackage, sort_keys=True).encode(), usedforsecurity=False)
        set_nested_value(datapackage, self.datapackage_hash, digest.hexdigest())

    def _close_after(self, resources: Iterable[Any]) -> Iterator[Any]:
        yield from resources
        self._close_output()

    def _close_output(self) -> None:
        """Close the output. This follows `handle_datapackage`, in which a subclass may still add files."""


class FileDumper(DumperBase):
    """Passes each completed file to `write_file_to_output`.

    Files are written a batch at a time, unless a subclass overrides `rows_processor` or changes `file_formatters`.
    """

    def prepare_datapackage(self, datapackage: Descriptor, params: dict[str, Any]) -> Descriptor:
        options = {key.replace("-", "_"): value for key, value in params.items()}
        options["add_filehash_to_path"] = self.add_filehash_to_path
        options["counters"] = {attribute: getattr(self, attribute) for attribute in resolve_counter_properties({})}
        options["file_formatters"] = {
            name: handler
            for name, handler in self.file_format_handlers.items()
            if handler is not _STANDARD_FORMATTERS.get(name)
        }
        self._output = _SubclassOutput(self)
        self._dump = PackageDump(self._step_context, self._output, options, is_legacy=True)
        self._dump.prepare(datapackage)
        self._batch_formatters: dict[str, Any] = {}
        for name, writer in self._dump.writers.items():
            if hasattr(writer, "formatter"):
                self._batch_formatters[name] = writer.formatter
            elif writer.format in _STANDARD_FORMATTERS:
                self._batch_formatters[name] = _STANDARD_FORMATTERS[writer.format]()
        self.file_formatters = dict(self._batch_formatters)
        return datapackage

    def handle_resource(
        self, resource: Any, spec: Descriptor, parameters: dict[str, Any], datapackage: Descriptor
    ) -> Any:
        formatter = self.file_formatters.get(spec["name"])
        is_unchanged = formatter is self._batch_formatters.get(spec["name"])
        if is_unchanged and (formatter is None or type(self).rows_processor is FileDumper.rows_processor):
            return ResourceIterator(spec, self._dump.write_rows(spec, _collect_batches(resource)))
        if formatter is None:
            return resource
        return self._write_rows(resource, spec, formatter, datapackage)

    def rows_processor(
        self,
        resource: Iterable[Any],
        spec: Descriptor,
        temp_file: IO[Any],
        writer: Any,
        fields: dict[str, Descriptor],
        datapackage: Descriptor,
    ) -> Iterator[Any]:
        """Yield each row after writing it to `temp_file`, then pass that file to `write_file_to_output`."""
        formatter = self.file_formatters[spec["name"]]
        with temp_file:
            for row in resource:
                formatter.write_row(writer, row, fields)
                yield row
            formatter.finalize_file(writer)
        with open(temp_file.name, "rb") as file:
            digest = self.hash_handler(file).hexdigest()
            set_nested_value(spec, self.resource_bytes, file.tell())
        set_nested_value(spec, self.resource_hash, digest)
        if self.add_filehash_to_path:
            self.insert_hash_in_path(spec, digest)
        _deliver_file(self, temp_file.name, spec["path"])

    def handle_datapackage(self, datapackage: Descriptor, parameters: dict[str, Any], stats: dict[str, Any]) -> None:
        if parameters.get("handle-non-tabular", parameters.get("handle_non_tabular")):
            self.copy_non_tabular_resources(datapackage)
        stats.update(self._dump.write_descriptor(datapackage), **_build_url_stats(self._output.close()))

    def copy_non_tabular_resources(self, datapackage: Descriptor) -> None:
        self._dump.copy_files(datapackage)

    def write_file_to_output(self, filename: str, path: str) -> str | None:
        """Store the completed file `filename` as `path` in the output, and return its location."""
        raise NotImplementedError

    @staticmethod
    def hash_handler(tfile: IO[Any]) -> Any:
        """Return the MD5 object of the entire content of an open text or binary file."""
        digest = hashlib.md5(usedforsecurity=False)
        tfile.seek(0)
        while chunk := tfile.read(1 << 20):
            digest.update(chunk.encode() if isinstance(chunk, str) else chunk)
        return digest

    def _write_rows(self, resource: Any, spec: Descriptor, formatter: Any, datapackage: Descriptor) -> Iterator[Any]:
        directory = self._step_context.run_directory
        set_nested_value(spec, self.resource_bytes, None)  # an override adds to it
        with tempfile.NamedTemporaryFile("w+", encoding="utf-8", newline="", dir=directory, delete=False) as file:
            fields = {field["name"]: field for field in spec["schema"]["fields"]}
            writer = formatter.initialize_file(file, list(fields))
            batches = self._dump.check_rows(spec, _collect_batches(resource))
            yield from self.rows_processor(ResourceIterator(spec, batches), spec, file, writer, fields, datapackage)
        for _ in batches:  # the schema is final only after the last batch, which an override may leave unread
            pass

    def _validate_resource(self, resource: Any) -> Any:
        return resource  # `PackageDump` validates the rows

    def _set_package_counters(self, datapackage: Descriptor) -> None:
        for table in get_streamed_resources(datapackage):
            row_count = self.get_attr(table, self.resource_rowcount, 0)
            self._dump.record_external_file(table, row_count, self.get_attr(table, self.resource_bytes, 0))
        self._dump.set_package_counters(datapackage)


class StagingDumper(FileDumper):
    """A dumper whose files are published with the rest of the run."""

    def _create_staged_output(self) -> PackageOutput:
        raise NotImplementedError

    @cached_property
    def _staged_output(self) -> PackageOutput:
        return self._create_staged_output()

    def write_file_to_output(self, filename: str, path: str) -> str | None:
        file = self._staged_output.open_file(path := validate_package_path(path, "A dumped file"))
        file.copy_from(filename)
        self._staged_output.add_file(file.close(), path)
        return None

    def _validate_overwrite(self) -> None:
        """Do nothing, as the `PackageOutput` validates its own path."""

    def _close_output(self) -> None:
        self.stats.update(_build_url_stats(self._staged_output.close()))


class _SubclassOutput(PackageOutput):
    """Passes each completed file to a dumper's `write_file_to_output`."""

    def __init__(self, dumper: FileDumper) -> None:
        super().__init__(get_step_context())
        self._dumper = dumper
        self._target = dumper._staged_output if isinstance(dumper, StagingDumper) else PackageOutput(self.context)
        self._last_location: str | None = None

    def declare_files(self, paths: list[str]) -> None:
        self._target.declare_files(paths)

    def add_file(self, move: FileMove, path: str) -> None:
        self._last_location = _deliver_file(self._dumper, move.staged, path)

    def get_location(self, path: str) -> str | None:
        return self._target.get_location(path)

    def close(self) -> str | None:
        return self._last_location


def _build_url_stats(package_url: str | None) -> dict[str, Any]:
    """Return the stats that contain `package_url`, where subclasses of dpp's dumpers expect it."""
    return {DPP_STATS_KEY: {DPP_PACKAGE_URL_KEY: package_url}} if package_url else {}


def _deliver_file(dumper: FileDumper, filename: str, path: str) -> str | None:
    location = dumper.write_file_to_output(filename, path)
    if os.path.exists(filename):  # the dumper may have moved it
        os.unlink(filename)
    return location


def _collect_batches(rows: Iterable[Any]) -> Iterable[Batch]:
    return BatchBuilder(get_unread_items(rows), get_step_context().batch_bytes)
