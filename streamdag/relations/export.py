"""Writing a package's descriptor and files to a directory."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from streamdag.columnar.batch import bind_batches
from streamdag.model.descriptor import Descriptor, to_json
from streamdag.relations.models import DataResource
from streamdag.sdk.dumps.package_dump import write_csv_table
from streamdag.sdk.workspace import TemporaryWorkspace
from streamdag.storage.addresses import DESCRIPTOR_FILE, is_http_url, is_zip, validate_package_path
from streamdag.storage.staging import FileMove, StagedFile, remove_staging_directories


def write_package(descriptor: Descriptor, resources: Sequence[DataResource], path: Path) -> None:
    """Stage every file of `resources`, and then rename each to its target, the descriptor last."""
    if is_zip(str(path)):
        raise ValueError(f"`path` must be a directory or a .json file; got {path}.")
    descriptor_path = path if path.suffix == ".json" else path / DESCRIPTOR_FILE
    with TemporaryWorkspace() as workspace:
        try:
            moves: dict[str, FileMove] = {}
            for resource, properties in zip(resources, descriptor["resources"], strict=True):
                stage_files = _stage_derived_rows if resource._derived_rows else _stage_copies
                for move in stage_files(resource, properties, descriptor_path.parent, workspace):
                    if moves.setdefault(move.target, move).digest != move.digest:
                        raise ValueError(f"More than one resource would be written to {move.target}.")
            descriptor_file = StagedFile(descriptor_path, workspace.path)
            descriptor_file.write(to_json(descriptor, indent=2).encode() + b"\n")
            input_paths = list(workspace.sources.input_tracker.files)
            for resource in resources:
                if resource._derived_rows:
                    input_paths += resource._derived_rows.list_input_files()
            validate_output_paths(moves, input_paths)
            for move in [*moves.values(), descriptor_file.close()]:
                move.apply()
        finally:
            remove_staging_directories(workspace.path)


def validate_output_paths(output_paths: Iterable[str | os.PathLike[str]], input_paths: Iterable[str]) -> None:
    """Raise ValueError if one of `output_paths` is an existing file in `input_paths`."""
    real_input_paths = set(map(os.path.realpath, input_paths))
    for path in output_paths:
        if os.path.realpath(path) in real_input_paths and os.path.exists(path):
            raise ValueError(f"{path} would be overwritten, but the package reads it. Write to another directory.")


def _stage_derived_rows(
    resource: DataResource, descriptor: Descriptor, directory: Path, workspace: TemporaryWorkspace
) -> Iterator[FileMove]:
    assert resource._derived_rows
    if not str(resource.path).lower().endswith(".csv"):
        raise ValueError(f"Resource {resource.name!r} is written as CSV, so its `path` must end in .csv.")
    batches = resource._derived_rows.read_batches(workspace)
    target = directory / validate_package_path(descriptor["path"], f"Resource {resource.name!r}")
    yield write_csv_table(
        descriptor, bind_batches(batches, descriptor), StagedFile(target, workspace.path), workspace.path
    )


def _stage_copies(
    resource: DataResource, descriptor: Descriptor, directory: Path, workspace: TemporaryWorkspace
) -> Iterator[FileMove]:
    package = resource.open_package(workspace)
    for path in _list_local_paths(descriptor):
        target = directory / validate_package_path(path, f"Resource {resource.name!r}")
        # A package that is built in Python may name files that other code writes.
        if (target.exists() or not resource._is_published) and not package.has_file(path, descriptor):
            continue
        source = package.fetch_file(path, descriptor).path
        if not (target.exists() and target.samefile(source)):
            file = StagedFile(target, workspace.path)
            file.copy_from(source)
            yield file.close()


def _list_local_paths(descriptor: Descriptor) -> Iterator[str]:
    for key in ("path", "schema", "dialect"):
        value = descriptor.get(key)
        paths = value if isinstance(value, list) else [value]
        yield from (path for path in paths if isinstance(path, str) and not is_http_url(path))
