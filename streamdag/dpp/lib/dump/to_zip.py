"""`datapackage_pipelines.lib.dump.to_zip`."""

import zipfile
from typing import Any

from streamdag.dpp.lib.dump.dumper_base import StagingDumper
from streamdag.sdk.dumps.outputs import PackageOutput, ZipOutput


class ZipDumper(StagingDumper):
    def initialize(self, params: dict[str, Any]) -> None:
        self.out_file = params["out-file"]

    def _create_staged_output(self) -> PackageOutput:
        return ZipOutput(self._step_context, str(self.out_file))

    @property
    def zip_file(self) -> zipfile.ZipFile:
        """The open archive, for a subclass to add members to. In `finalize`, it is the published file."""
        archive = self._staged_output
        assert isinstance(archive, ZipOutput)
        if archive.zip_file.fp is None:
            archive.zip_file = zipfile.ZipFile(archive.path, "a")
            self._step_context.outputs.finalizers.append(archive.zip_file.close)
        return archive.zip_file
