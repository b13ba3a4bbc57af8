"""The validation of rows that every dump applies, in addition to the schema's types and constraints."""

from streamdag.columnar.batch import Batch
from streamdag.errors import format_suggestion


def validate_declared_fields(batch: Batch) -> None:
    """Raise if a column of `batch` has a value but is not a field of its schema."""
    for name in batch.columns.keys() - batch.fields.keys():
        if len(non_null_indexes := (~batch.columns[name].is_null()).arg_true()):
            problem = f"the row has this key, but the schema has no such field. {format_suggestion(name, batch.fields)}"
            raise batch.create_cell_error(non_null_indexes[0], name, problem, code="unknown-field")
