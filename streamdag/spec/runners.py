"""`dpp-runners.yaml`: the commands that wrap a step's process, such as `docker run`."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from streamdag.errors import SpecError
from streamdag.model.config.validators import STRING, EnumValidator, MappingValidator, RecordValidator, allow_null
from streamdag.spec.yaml_file import YamlFile

_RUNNER_VALIDATOR = RecordValidator(
    {
        "kind": EnumValidator(["local-python", "wrapped-python"]),
        "parameters": allow_null(RecordValidator({"wrapper": STRING})),
    }
)


class RunnerConfig:
    def __init__(self, root: Path) -> None:
        file_name = os.environ.get("DPP_RUNNER_CONFIG", "dpp-runners.yaml")
        self._file = YamlFile(root / file_name, file_name)

    def get_wrapper(self, runner_name: str) -> str | None:
        """Return the runner's command template, or None if it is local. As in dpp, an undefined runner is local."""
        runner = self._runners.get(runner_name, {})
        if runner.get("kind") != "wrapped-python":
            return None
        wrapper = str((runner.get("parameters") or {}).get("wrapper"))
        if "{cmd}" not in wrapper:
            location = self._file.describe_location((runner_name,))
            raise SpecError(f"{location}: The runner needs a `wrapper` that contains {{cmd}}.", code="invalid-runner")
        return wrapper

    @cached_property
    def _runners(self) -> dict[str, Any]:
        content = (self._file.path.exists() and self._file.load()) or {}
        return dict(MappingValidator(STRING, _RUNNER_VALIDATOR).parse(content, self._file.describe_location))
