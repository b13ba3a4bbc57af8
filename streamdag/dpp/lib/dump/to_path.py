"""`datapackage_pipelines.lib.dump.to_path`."""

import os
from typing import Any

from streamdag.dpp.lib.dump.dumper_base import StagingDumper
from streamdag.sdk.dumps.outputs import DirectoryOutput, PackageOutput


class PathDumper(StagingDumper):
    def initialize(self, params: dict[str, Any]) -> None:
        self.out_path = params.get("out-path", ".")
        # A subclass may write additional files to this directory.
        self._step_context.sources.resolve_local_path(str(self.out_path)).mkdir(parents=True, exist_ok=True)

    def _create_staged_output(self) -> PackageOutput:
        return DirectoryOutput(self._step_context, str(self.out_path))

    def write_file_to_output(self, filename: str, path: str) -> str | None:
        """Stage the file, and return the path that it will have once the run is published."""
        super().write_file_to_output(filename, path)
        location = str(self._staged_output.get_location(path))
        self._step_context.collect_inputs()
        if (real_path := os.path.realpath(location)) not in self._step_context.input_tracker.files:
            # Until publishing, the file has the previous run's rows, so reading it is an error.
            self._step_context.input_tracker.forbidden.add(real_path)
        return location
