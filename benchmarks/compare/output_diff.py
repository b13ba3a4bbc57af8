"""Comparing the output directories of dpp and streamdag."""

import json
import sqlite3
import zipfile
from contextlib import closing
from itertools import zip_longest

import openpyxl

_CONTEXT_CHARACTERS = 100


def _split_lines(file_name, data):
    """Return the lines of `data`. Of a descriptor, only each resource's name and path are compared."""
    if file_name.endswith("datapackage.json"):
        return [(resource["name"], resource.get("path")) for resource in json.loads(data)["resources"]]
    return data.splitlines(keepends=True)


def _read_parts(path):
    """Yield a name suffix and the lines or rows of each member, sheet or table in `path`, or of the plain file."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                yield f":{member}", _split_lines(member, archive.read(member))
    elif path.suffix == ".xlsx":
        for sheet in openpyxl.load_workbook(path):
            yield f":{sheet.title}", list(sheet.values)
    elif path.suffix == ".db":
        with closing(sqlite3.connect(path)) as database:
            tables = database.execute("select name from sqlite_master where type = 'table' and name != '_streamdag'")
            for (table,) in tables.fetchall():
                cursor = database.execute(f'select * from "{table}"')
                yield f":{table}", [[column[0] for column in cursor.description], *cursor]
    else:
        yield "", _split_lines(path.name, path.read_bytes())


def _read_outputs(directory):
    # Rows are compared by `repr`, so that 1 and 1.0 differ.
    return {
        f"{path.relative_to(directory)}{name_suffix}": [repr(row) for row in rows]
        for path in directory.rglob("*")
        if path.is_file()
        for name_suffix, rows in _read_parts(path)
    }


def describe_differences(dpp_directory, streamdag_directory):
    """Yield lines that show the first difference in each pair of files."""
    expected = _read_outputs(dpp_directory)
    actual = _read_outputs(streamdag_directory)
    for name in sorted(expected.keys() | actual.keys()):
        if name in expected and name in actual:
            yield from _describe_first_mismatch(name, expected[name], actual[name])
        else:
            yield f"{name}: only from {'dpp' if name in expected else 'streamdag'}"


def _describe_first_mismatch(name, expected_lines, actual_lines):
    line_pairs = enumerate(zip_longest(expected_lines, actual_lines, fillvalue="(missing)"), 1)
    mismatches = [(number, expected, actual) for number, (expected, actual) in line_pairs if expected != actual]
    if not mismatches:
        return
    line_number, expected, actual = mismatches[0]
    column = next(index for index, (left, right) in enumerate(zip_longest(expected, actual)) if left != right)
    start = max(0, column - _CONTEXT_CHARACTERS)
    excerpt = slice(start, start + 2 * _CONTEXT_CHARACTERS)
    yield f"{name}: line {line_number}, and {len(mismatches) - 1} more"
    yield f"  dpp        {expected[excerpt]}"
    yield f"  streamdag  {actual[excerpt]}"
