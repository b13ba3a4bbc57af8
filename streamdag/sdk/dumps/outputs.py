"""The containers that a package dump writes its files into."""

import os
import shutil
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

from streamdag.sdk.context import StepContext
from streamdag.storage.addresses import DESCRIPTOR_FILE
from streamdag.storage.staging import FileMove, StagedFile

_COPY_BLOCK_BYTES = 1 << 20
_REGULAR_FILE_MODE = 0o100644


class PackageOutput:
    """Each `path` is relative to the package. By default, files are staged in the run directory."""

    def __init__(self, context: StepContext) -> None:
        self.context = context

    def declare_files(self, paths: list[str]) -> None:
        """Declare the files that will be written, before the descriptor is sent."""

    def open_file(self, path: str) -> StagedFile:
        return self.context.stage_file(self.context.run_directory / "file")

    def add_file(self, move: FileMove, path: str) -> None:
        """Add a closed file to the package. `path` may differ from the one that it was opened with."""
        raise NotImplementedError

    def get_location(self, path: str) -> str | None:
        """Return the location of `path` after publishing, if it is known."""
        return None

    def close(self) -> str | None:
        """Finish the package, and return the address at which dependants read it, if it is known."""
        return None


class _LocalOutput(PackageOutput):
    def __init__(self, context: StepContext, address: str) -> None:
        super().__init__(context)
        self.path = context.sources.resolve_local_path(address)
        context.task.output.overwrite_policy.validate_package_target(os.path.relpath(self.path))


class DirectoryOutput(_LocalOutput):
    def declare_files(self, paths: list[str]) -> None:
        for path in paths:
            self.context.outputs.supersede_file(self.path / path)

    def open_file(self, path: str) -> StagedFile:
        return self.context.stage_file(self.path / path)

    def add_file(self, move: FileMove, path: str) -> None:
        self.context.outputs.moves.append(replace(move, target=os.path.realpath(self.path / path)))

    def get_location(self, path: str) -> str:
        return str(self.path / path)

    def close(self) -> str:
        return self.get_location(DESCRIPTOR_FILE)


class ZipOutput(_LocalOutput):
    """Members have no timestamps, so the same rows produce the same bytes."""

    def __init__(self, context: StepContext, address: str) -> None:
        super().__init__(context, address)
        self._temporary_path = Path(tempfile.mkdtemp(dir=context.run_directory)) / "package.zip"
        self.zip_file = zipfile.ZipFile(self._temporary_path, "w")

    def declare_files(self, paths: list[str]) -> None:
        self.context.outputs.supersede_file(self.path)

    def add_file(self, move: FileMove, path: str) -> None:
        member = zipfile.ZipInfo(os.path.normpath(path))
        member.file_size = move.size
        member.compress_type = zipfile.ZIP_DEFLATED
        member.external_attr = _REGULAR_FILE_MODE << 16
        with open(move.staged, "rb") as source, self.zip_file.open(member, "w") as target:
            shutil.copyfileobj(source, target, _COPY_BLOCK_BYTES)
        os.unlink(move.staged)

    def get_location(self, path: str) -> str:
        return f"{self.path}#{os.path.normpath(path)}"

    def close(self) -> str:
        self.zip_file.close()
        file = self.context.stage_file(self.path)
        file.copy_from(self._temporary_path)
        self.context.outputs.moves.append(file.close())
        return str(self.path)
