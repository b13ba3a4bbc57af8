"""An `exec:` step: a program in any language, which reads and writes JSON lines."""

import copy
import json
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import IO, Any

from streamdag.columnar.batch import Batch, bind_batches
from streamdag.columnar.casting import to_canonical_text
from streamdag.columnar.field import parse_schema_fields
from streamdag.errors import DataError, StreamdagError, format_value
from streamdag.formats.json.serialization import serialize_cells, serialize_objects
from streamdag.formats.text_file import MAX_ROW_BYTES
from streamdag.formats.writing import canonicalize_field_descriptor
from streamdag.model.descriptor import (
    STREAMED_FROM,
    STREAMING,
    Descriptor,
    get_streamed_resources,
    normalize_descriptor,
    to_json,
)
from streamdag.runtime.piped_process import PipedProcess, Spawner
from streamdag.runtime.tracking.exec_observation import observe_program
from streamdag.sdk.context import StepContext

_VALUE_TYPES_BY_KEY = {"package": dict, "resource": str, "row": dict, "end": dict}


def run_exec_step(context: StepContext, command: Sequence[str]) -> None:
    with observe_program(context, command) as spawner:
        _run_program(context, command, spawner)


def _run_program(context: StepContext, command: Sequence[str], spawner: Spawner) -> None:
    package, contents = context.stream.receive()
    batches = list(map(bind_batches, contents, get_streamed_resources(package), strict=True))

    def write_input(pipe: IO[bytes]) -> None:
        _write_lines(pipe, _canonicalize_descriptor(package), batches, context.task.parameters)

    output = _OutputReader(PipedProcess(command, write_input, spawner))
    output_package = output.read_value("package")
    resources = output_package.get("resources")
    for resource in resources if isinstance(resources, list) else []:
        if isinstance(resource, dict):
            resource.setdefault(STREAMING, "schema" in resource and STREAMED_FROM not in resource)
    normalize_descriptor(output_package)
    stats: dict[str, Any] = {}

    def read_resources() -> Iterator[Iterator[dict[str, Any]]]:
        for resource in get_streamed_resources(output_package):
            if (name := output.read_value("resource")) != resource["name"]:
                raise output.create_error(f"expected the rows of {resource['name']!r}; got those of {name!r}")
            yield output.read_rows()
        stats.update(output.read_value("end"))
        output.wait_for_exit()

    context.stream.send(output_package, read_resources(), lambda: stats)


def _canonicalize_descriptor(package: Descriptor) -> Descriptor:
    """Return the descriptor of the cast values that the program receives."""
    package = copy.deepcopy(package)
    for resource in get_streamed_resources(package):
        schema = resource["schema"]
        for descriptor, field in zip(schema["fields"], parse_schema_fields(schema).values(), strict=False):
            canonicalize_field_descriptor(descriptor, field, {})
        schema["missingValues"] = [""]
    return package


def _write_lines(
    pipe: IO[bytes], package: Descriptor, contents: list[Iterator[Batch]], parameters: dict[str, Any]
) -> None:
    pipe.write(to_json({"package": package, "parameters": parameters}).encode() + b"\n")
    pipe.flush()
    for resource, batches in zip(get_streamed_resources(package), contents, strict=True):
        pipe.write(to_json({"resource": resource["name"]}).encode() + b"\n")
        for batch in batches:
            pipe.write(_serialize_rows(batch).encode())
            pipe.flush()
    pipe.write(b'{"end": {}}\n')


def _serialize_rows(batch: Batch) -> str:
    cells = {}
    for name in batch.names:
        column = batch.get_cast_column(name)
        field = batch.get_field(name)
        cells[str(name)] = serialize_cells(column, to_canonical_text(column, field), field, like_dpp=False)
    if not cells:
        return '{"row": {}}\n' * len(batch)
    lines = '{"row": ' + serialize_objects(cells, like_dpp=False) + "}\n"
    return str(lines.str.join().item())


class _OutputReader:
    """Parses the program's output, with one line of lookahead."""

    def __init__(self, process: PipedProcess) -> None:
        self._process = process
        self._line_number = 0
        self._decode = json.JSONDecoder(parse_float=Decimal).decode
        self._next_message = self._read_message()

    def read_value(self, key: str) -> Any:
        """Return the value of the next line, which must have `key`."""
        message = self._next_message
        if message is None:
            self._process.wait()
            raise DataError(f'{self._process.name} ended without writing its "{key}" line.', code="invalid-exec-output")
        if not isinstance(value := message.get(key), _VALUE_TYPES_BY_KEY[key]):
            raise self.create_error(f'expected a "{key}" line; got {format_value(to_json(message))}')
        if other_keys := message.keys() & _VALUE_TYPES_BY_KEY.keys() - {key}:
            raise self.create_error(f'"{key}" and "{min(other_keys)}" must be on separate lines')
        self._next_message = self._read_message()
        return value

    def read_rows(self) -> Iterator[dict[str, Any]]:
        while self._next_message and type(row := self._next_message.get("row")) is dict:
            yield row
            self._next_message = self._read_message()

    def wait_for_exit(self) -> None:
        if self._next_message is not None:
            raise self.create_error('nothing may follow the "end" line')
        self._process.wait()

    def create_error(self, problem: str) -> StreamdagError:
        return DataError(
            f"The output of {self._process.name}, line {self._line_number}: {problem}.", code="invalid-exec-output"
        )

    def _read_message(self) -> dict[str, Any] | None:
        while line := self._process.output.readline(MAX_ROW_BYTES):
            self._line_number += 1
            if line.isspace():
                continue
            try:
                if type(message := self._decode(line.decode())) is dict:
                    return message
            except ValueError, ArithmeticError, RecursionError:
                if not line.endswith(b"\n") and len(line) < MAX_ROW_BYTES:
                    self._process.wait()  # the line may be truncated because the process died
            text = format_value(line.decode(errors="replace").strip())
            raise self.create_error(f"{text} is not a JSON object. Log to stderr")
        return None
