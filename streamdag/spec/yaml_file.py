"""Loading a YAML file within size limits, and finding the line of a value in it."""

import re
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import yaml

from streamdag.errors import SpecError

MAX_DEPTH = 100
MAX_VALUE_COUNT = 2_000_000


class _Loader(yaml.CSafeLoader):
    """A YAML loader that rejects a duplicate of a key for which `is_unique_key` is true.

    In YAML the last duplicate key takes precedence, so a missing dash would silently drop a step.
    """

    def is_unique_key(self, key: str) -> bool:
        return key == "run"

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            is_merged = key.start_mark.index < node.start_mark.index
            if isinstance(key.value, str) and not is_merged and self.is_unique_key(key.value):
                if key.value in keys:
                    problem = f"the key {key.value!r} occurs twice in one mapping, so a dash may be missing"
                    raise yaml.constructor.ConstructorError(problem=problem, problem_mark=key.start_mark)
                keys.add(key.value)
        return super().construct_mapping(node, deep)


class _UniqueKeyLoader(_Loader):
    def is_unique_key(self, key: str) -> bool:
        return True


class YamlFile:
    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name  # for messages

    @cached_property
    def _source(self) -> bytes:
        return self.path.read_bytes()

    def load(self, *, unique_keys: bool = False) -> Any:
        """Return the file's content. A duplicate `run` key is an error; with `unique_keys`, any duplicate key is."""
        try:
            _validate_text_depth(self._source)
            content = yaml.load(self._source, _UniqueKeyLoader if unique_keys else _Loader)
            if b"*" in self._source:
                _validate_alias_expansion(content)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            context = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
            message = f"{self.name}, line {line}: this is not valid YAML: {error.problem}{context}."
        except yaml.reader.ReaderError as error:
            line = self._source.count(b"\n", 0, error.position) + 1
            message = f"{self.name}, line {line}: {error.reason}. Save the file as UTF-8."
        except LookupError, AttributeError, TypeError:  # PyYAML does not validate a tagged value
            message = f"{self.name}: a value does not match its tag, such as !!bool or !!int."
        except (ValueError, OSError) as error:
            message = f"{self.name}: {getattr(error, 'strerror', error)}."
        else:
            return content
        raise SpecError(message, code="invalid-yaml")

    @cached_property
    def _root_node(self) -> yaml.Node | None:
        root_node: yaml.Node | None = yaml.compose(self._source, yaml.CSafeLoader)
        return root_node

    def describe_location(self, key_path: tuple[Any, ...]) -> str:
        """Return the file and line of the value at `key_path`, or of its nearest ancestor. It parses the file again."""
        node = self._root_node
        line = 0
        for key in key_path:
            if isinstance(node, yaml.SequenceNode) and isinstance(key, int):
                located_node = node = node.value[key]
            elif isinstance(node, yaml.MappingNode) and (
                pairs := [pair for pair in node.value if pair[0].value == str(key)]
            ):
                located_node, node = pairs[-1]
            else:
                break
            line = located_node.start_mark.line
        return f"{self.name}, line {line + 1}"


def _validate_text_depth(source: bytes) -> None:
    """libyaml recurses in C, where deep nesting is a crash rather than an error."""
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in re.sub(rb"[^][{}]+", b"", source))
    if max(depths, default=0) > 10 * MAX_DEPTH or b"- " * MAX_DEPTH in source:
        raise ValueError(f"values may be nested at most {MAX_DEPTH} levels deep")


def _validate_alias_expansion(content: Any) -> None:
    """Raise if aliases make `content` recursive, or expand it beyond the limits."""
    level = [content]
    value_count = 0
    for _ in range(MAX_DEPTH):
        containers = [value for value in level if isinstance(value, dict | list)]
        value_count += sum(map(len, containers))
        if value_count > MAX_VALUE_COUNT:
            raise ValueError(f"its aliases expand to more than {MAX_VALUE_COUNT:,} values")
        level = [
            item
            for container in containers
            for item in (container.values() if isinstance(container, dict) else container)
        ]
        if not level:
            return
    raise ValueError(f"values may be nested at most {MAX_DEPTH} levels deep, and an alias may not contain itself")
