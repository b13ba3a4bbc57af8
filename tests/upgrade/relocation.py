"""Rewriting the values that depend on a project's directory: absolute paths, their digests, and file signatures."""

import json
import sqlite3
from contextlib import closing

import xxhash
from pyiceberg.avro.file import AvroFile, AvroOutputFile
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.typedef import Record

# The root directory that an archived project's files name.
ARCHIVED_ROOT = "/project"


def get_file_signatures(root):
    """Return the signature of each file under `root`, by relative path."""
    statuses = {str(path.relative_to(root)): path.stat() for path in root.rglob("*") if path.is_file()}
    return {
        name: [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]
        for name, status in statuses.items()
    }


def relocate(root, old_root, new_root, pipeline_ids, old_signatures):
    """Rewrite the files under `root` to name `new_root` in place of `old_root`.

    Return the replacements to apply to a state or a database outside `root`.
    """
    replacements = {old_root: new_root}
    replacements |= {_digest_owner(old_root, name): _digest_owner(new_root, name) for name in pipeline_ids}
    state_path = root / ".streamdag/state.db"
    file_digests = {}
    for path in sorted(path for path in root.rglob("*") if path.is_file() and path != state_path):
        content = path.read_bytes()
        _rewrite_file(path, content, replacements)
        file_digests[xxhash.xxh3_128_hexdigest(content)] = xxhash.xxh3_128_hexdigest(path.read_bytes())
    new_signatures = get_file_signatures(root)
    replacements |= {old: new for old, new in file_digests.items() if old != new}
    replacements |= {
        json.dumps(signature): json.dumps(new_signatures[name]) for name, signature in old_signatures.items()
    }
    if state_path.exists():
        _rewrite_sqlite(state_path, {"records": ["value"]}, replacements)
    return replacements


def replace_all(text, replacements):
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


def _digest_owner(root, pipeline_id):
    return xxhash.xxh3_128_hexdigest(ascii((root, pipeline_id)).encode())


def _rewrite_file(path, content, replacements):
    if path.suffix == ".avro":
        _rewrite_avro(path, replacements)
    elif path.name == "catalog.db":
        _rewrite_sqlite(path, {"iceberg_tables": ["metadata_location", "previous_metadata_location"]}, replacements)
    # A target database has only owner digests, whose length is fixed. Opening it would roll back its hot journal.
    elif (rewritten := replace_all(content.decode("latin-1"), replacements).encode("latin-1")) != content:
        path.write_bytes(rewritten)


def _rewrite_sqlite(path, columns_by_table, replacements):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.create_function("relocate", 1, lambda text: text and replace_all(text, replacements))
        for table, columns in columns_by_table.items():
            database.execute(f"update {table} set " + ", ".join(f"{name} = relocate({name})" for name in columns))
        database.execute("vacuum")  # free pages still hold the old text


def _rewrite_avro(path, replacements):
    def rewrite_record(record):
        for index in range(len(record)):
            if isinstance(record[index], str):
                record[index] = replace_all(record[index], replacements)
            elif isinstance(record[index], Record):
                rewrite_record(record[index])
        return record

    io = PyArrowFileIO()
    with AvroFile(io.new_input(str(path))) as source:
        records = list(map(rewrite_record, source))
    schema_name = json.loads(source.header.meta["avro.schema"])["name"]
    with AvroOutputFile(io.new_output(str(path)), source.schema, schema_name, metadata=source.header.meta) as target:
        target.write_block(records)
