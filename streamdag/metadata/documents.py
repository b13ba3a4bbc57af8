"""Reading metadata records from a YAML or a JSON file."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from streamdag.errors import format_suggestion
from streamdag.metadata.records import MetadataError, Record, normalize_key
from streamdag.model.config.diagnostics import KeyPath
from streamdag.model.descriptor import find_duplicates
from streamdag.spec.yaml_file import YamlFile

SECTIONS = ("connections", "dataflows", "schema_hints")
Sections = dict[str, list[Record]]


def read_document(path: Path, display_name: str, only_section: str | None) -> Sections:
    """Return the records of each section. If `only_section` is given, the file may be that section's list alone."""
    file = YamlFile(path, display_name)

    def format_location(base_path: KeyPath, key_path: KeyPath = ()) -> str:
        try:
            return file.describe_location((*base_path, *key_path))
        except yaml.YAMLError:  # some valid JSON is invalid YAML
            return f"{display_name}, at {'.'.join(map(str, (*base_path, *key_path)))}"

    def build_records(items: list[Any], *base_path: Any) -> list[Record]:
        return [Record(item, partial(format_location, (*base_path, index))) for index, item in enumerate(items)]

    content = _load_json(path, display_name) if path.suffix.lower() == ".json" else file.load(unique_keys=True)
    if only_section and isinstance(content, list):
        return {only_section: build_records(content)}
    if not isinstance(content, dict):
        return {}
    sections: Sections = {}
    for key, items in content.items():
        if (section := normalize_key(key)) in SECTIONS:
            if section in sections or not isinstance(items, list | None):
                raise MetadataError(f"{format_location((key,))}: {key!r} must be a single list.", code="invalid-value")
            sections[section] = build_records(items or [], key)
        elif not str(key).startswith(("x-", "$")):  # such keys hold YAML anchors, or name a JSON Schema
            message = f"There is no section {key!r}. {format_suggestion(key, SECTIONS)}"
            raise MetadataError(f"{format_location((key,))}: {message}", code="unknown-key")
    return sections


def _load_json(path: Path, display_name: str) -> Any:
    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            duplicate = find_duplicates(key for key, _ in pairs)[0]
            raise MetadataError(f"{display_name}: the key {duplicate!r} is duplicated.", code="duplicate-key")
        return mapping

    try:
        return json.loads(path.read_bytes(), object_pairs_hook=build_object)
    except json.JSONDecodeError as error:
        message = f"{display_name}, line {error.lineno}: the file is not valid JSON: {error.msg}."
        raise MetadataError(message, code="invalid-json") from None
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        message = f"{display_name}, line {line_number}: {error.reason}. Save the file as UTF-8."
        raise MetadataError(message, code="invalid-encoding") from None
    except RecursionError, ValueError:
        message = f"{display_name}: a value is too long, or nested too deeply."
        raise MetadataError(message, code="limit-exceeded") from None
