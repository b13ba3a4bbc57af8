"""A project's settings: `streamdag.yaml`, and the environment variables that override it."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from streamdag.model.config.validators import (
    ANY_VALUE,
    STRING,
    ListValidator,
    MappingValidator,
    RecordValidator,
    allow_null,
)
from streamdag.registry import ExtensionType, list_extensions
from streamdag.spec.yaml_file import YamlFile

SETTINGS_FILE = "streamdag.yaml"
VARS_VALIDATOR = allow_null(MappingValidator(STRING, ANY_VALUE))
# The import name of each front end, by its name, which is also its key in the settings.
FRONT_END_MODULES = dict(list_extensions(ExtensionType.FRONT_END, with_plugins=False))
_SETTINGS_VALIDATOR = RecordValidator(
    {
        "project": STRING,
        "state": STRING,
        "instances": MappingValidator(STRING, allow_null(RecordValidator({"vars": VARS_VALIDATOR}))),
        **dict.fromkeys(FRONT_END_MODULES, allow_null(ListValidator(ANY_VALUE))),
    }
)
_DPP_REDIS_DATABASE = 5


class Settings(NamedTuple):
    project: str | None
    state: str | None
    instances: dict[str, dict[str, Any]]  # the variables of each instance
    front_ends: dict[str, list[Any]]  # the entries of each front end, which validates them itself


def read_settings(root: Path) -> Settings:
    file = YamlFile(root / SETTINGS_FILE, SETTINGS_FILE)
    # An ignored key could select the wrong store, so every unknown key is an error.
    settings = _SETTINGS_VALIDATOR.parse(
        (file.path.exists() and file.load()) or {}, file.describe_location, is_strict=True
    )
    host = os.environ.get("DPP_REDIS_HOST")
    dpp_url = host and (host if "://" in host else f"redis://{host}/{_DPP_REDIS_DATABASE}")
    return Settings(
        project=settings.get("project"),
        state=os.environ.get("STREAMDAG_STATE") or dpp_url or settings.get("state"),
        instances={name: (entry or {}).get("vars") or {} for name, entry in settings.get("instances", {}).items()},
        front_ends={name: settings.get(name) or [] for name in FRONT_END_MODULES},
    )
