"""Helpers for in-process tests of readers and writers."""

import json
import zipfile

from streamdag.columnar.casting import to_text_column
from streamdag.formats.reading import create_read_request, read_file
from streamdag.storage.resolver import LocalFile
from support.project import dump, step


def open_file(path, block_bytes=1 << 16, **options):
    """Return the only table in the file at `path`. The format defaults to its suffix."""
    request = create_read_request({"format": path.suffix[1:], **options}, block_bytes, list)
    [table] = read_file(LocalFile(path, path.name), request)
    return table


def read_text_rows(table, names=None):
    """Return the cells of the columns `names`, or of all columns, as a tuple of strings for each row."""
    return [
        row
        for batch in table.read_batches()
        for row in zip(*(to_text_column(batch.columns[name]).data for name in names or table.column_names), strict=True)
    ]


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def load_as_csv(project, address, **parameters):
    project.run(step("load", from_=address, name="t", **parameters), dump())
    return project.read_output()


def load_json(project, rows, file_name="t.json", **parameters):
    text = json.dumps(rows) if file_name.endswith(".json") else "".join(f"{json.dumps(row)}\n" for row in rows)
    project.write(file_name, text)
    return step("load", from_=file_name, name="t", **parameters)


def read_jsonl(project, directory="out"):
    return [json.loads(line) for line in (project / directory / "t.jsonl").read_text().splitlines()]
