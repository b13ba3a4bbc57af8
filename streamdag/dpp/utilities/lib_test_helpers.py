"""`datapackage_pipelines.utilities.lib_test_helpers`: tests of a project's processors.

A fixture file has six sections, with a line `--` between them: the processor's name, its parameters, the input
descriptor, the input rows, the expected descriptor, and the expected rows and stats.
"""

import importlib.util
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

from streamdag import dpp

_SECTION_COUNT = 6
_WHITESPACE = re.compile(r"\s*")


class ProcessorFixtureTestsBase:
    """A subclass implements `_get_processor_file`. It may override each other method, by dpp's name for it."""

    def __init__(self, fixtures_path: str | os.PathLike[str]) -> None:
        self._fixtures_path = fixtures_path

    def get_tests(self) -> Iterator[tuple[str, Callable[[], Any]]]:
        """Yield the name of each fixture file, with a function that runs it."""
        for path in sorted(filter(Path.is_file, Path(self._fixtures_path).rglob("*"))):
            data_in, data_out, dp_out, parameters, processor = self._load_fixture(str(path.parent), path.name)
            yield path.name, self._get_test_func(processor, parameters, data_in, dp_out, data_out, path.name)

    @staticmethod
    def test_fixture(processor_output: str, dp_out: str, data_out: str) -> None:
        """Assert that the processor wrote the descriptor `dp_out`, and the rows and stats `data_out`."""
        descriptor_text, _, data_text = processor_output.partition("\n\n")
        _assert_equal("The descriptor", json.loads(descriptor_text), json.loads(dp_out))
        actual_lines, expected_lines = (_parse_lines(text) for text in (data_text, data_out))
        for number, (actual, expected) in enumerate(zip(actual_lines, expected_lines, strict=False), 1):
            _assert_equal(f"Output line {number}", actual, expected)
        _assert_equal("The number of output lines", len(actual_lines), len(expected_lines))

    def _get_processor_file(self, processor: str) -> str:
        """Return the path of the script for the first section of a fixture, which includes its line ending."""
        raise NotImplementedError

    def _get_procesor_env(self, filename: str) -> Mapping[str, str]:
        """Return the complete environment of the processor's process. dpp's name has this spelling."""
        return {}

    def _load_fixture(self, dirpath: str, filename: str) -> tuple[bytes, str, str, str, str]:
        sections = Path(dirpath, filename).read_text(encoding="utf-8").split("--\n")
        if len(sections) != _SECTION_COUNT:
            raise ValueError(f"The fixture {filename} must have {_SECTION_COUNT} sections; it has {len(sections)}.")
        name, parameters, input_descriptor, input_rows, output_descriptor, output_rows = sections
        # dpp applies the % operator only if it succeeds, which a date format such as %Y prevents.
        if "%" not in re.sub(r"%%|%\(base\)s", "", output_descriptor):
            output_descriptor %= {"base": os.getcwd()}
        stream = f"{rejsonize(input_descriptor)}\n\n{reline(input_rows)}".encode()
        script = self._get_processor_file(name)
        return stream, reline(output_rows), rejsonize(output_descriptor), rejsonize(parameters), script

    def _get_test_func(
        self, processor: str, params: str, data_in: bytes, dp_out: str, data_out: str, filename: str
    ) -> Callable[[], Any]:
        def run_fixture() -> None:
            self._test_single_fixture(processor, params, data_in, dp_out, data_out, self._get_procesor_env(filename))

        return run_fixture

    def _test_single_fixture(
        self, processor: str, parameters: str, data_in: bytes, dp_out: str, data_out: str, env: Mapping[str, str]
    ) -> None:
        output = self._run_processor(processor, parameters, b"{}\n" + data_in, env)
        _, _, output_after_dependencies = output.partition("\n")
        self.test_fixture(output_after_dependencies, dp_out, data_out)

    def _run_processor(self, processor: str, parameters: str, data_in: bytes, env: Mapping[str, str]) -> str:
        command = [sys.executable, "-P", "-m", "streamdag.dpp.stdio", processor, parameters]
        result = subprocess.run(command, input=data_in, capture_output=True, env=env, check=False)
        log = result.stderr.decode(errors="replace")
        if result.returncode:
            raise RuntimeError(f"{processor} exited with status {result.returncode}:\n{log}")
        print(log, end="")
        return result.stdout.decode()


def rejsonize(s: str) -> str:
    """Return a JSON document on one line, with sorted keys."""
    return json.dumps(json.loads(s), sort_keys=True)


def reline(data: str) -> str:
    """Return a sequence of JSON documents with each on one line. The blank lines between them remain."""
    text = data.strip()
    lines = []
    position = 0
    while position < len(text):
        _, end = json.JSONDecoder().raw_decode(text, position)
        separator = _WHITESPACE.match(text, end)
        assert separator
        lines.append(rejsonize(text[position:end]) + "\n" * max(1, separator[0].count("\n")))
        position = separator.end()
    return "".join(lines)


def mock_processor_test(processor: str, ingest_tuple: Any) -> Any:
    """Import the script `processor`, whose `ingest` returns `ingest_tuple`. Return its arguments to `spew`."""
    dpp.install()
    with (
        mock.patch("streamdag.dpp.wrapper.ingest", return_value=ingest_tuple),
        mock.patch("streamdag.dpp.wrapper.spew") as spew,
    ):
        spec = importlib.util.spec_from_file_location(Path(processor).stem, processor)
        assert spec and spec.loader
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
    return spew.call_args


def _parse_lines(text: str) -> list[Any]:
    return [json.loads(line) if line else "" for line in text.splitlines()]


def _assert_equal(subject: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"{subject} is {actual!r}; expected {expected!r}.")
