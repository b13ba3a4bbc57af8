"""Loading tables in one transaction, in any database that SQLAlchemy supports."""

import json
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from streamdag.connectors.destination import TransactionContext
from streamdag.connectors.exactness import InexactValueError, create_inexact_error, validate_temporal_values
from streamdag.connectors.logical_types import ZONED_DATETIME, can_store, can_store_narrowed
from streamdag.connectors.sql import load_history
from streamdag.connectors.sql.mark_rows import MAX_COUNTED_ROWS
from streamdag.connectors.sql.reflection import get_column_logical_type, get_logical_types, reflect_table
from streamdag.connectors.staged_rows import (
    NULL_MARKER,
    exclude_staged_rows,
    format_boolean,
    read_staged_rows,
    remove_zero_fraction,
)
from streamdag.connectors.target_verification import VerifiedLoad
from streamdag.connectors.unique_keys import list_keys_to_check, report_duplicate_key
from streamdag.connectors.window_rows import compare_window_keys
from streamdag.errors import ConflictError
from streamdag.model.load_marks import TableState
from streamdag.model.schema_comparison import compare_schemas
from streamdag.model.table_loads import TableLoad, TableWrite, WindowMerge
from streamdag.model.write_modes import (
    IS_CURRENT,
    VALID_FROM,
    VALID_TO,
    WINDOW_COLUMNS,
    WINDOW_OWNER,
    WINDOW_SINCE,
    WriteMode,
)
from streamdag.storage.input_tracker import digest_value

MANAGED_NAME_PREFIX = "streamdag_"  # of the indexes and constraints that streamdag creates
_INSERT_CHUNK_ROWS = 1000
_TRACKING_COST_RATIO = 20  # of tracking a written row to counting a stored one
_PARSERS: dict[str, Callable[[str], Any]] = {
    "integer": lambda cell: int(remove_zero_fraction(cell)),
    "number": Decimal,
    "boolean": lambda cell: cell.lower() in ("1", "true"),
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    **dict.fromkeys(("datetime", ZONED_DATETIME), datetime.fromisoformat),
    "json": json.loads,
}


class Database:
    """An open connection. Subclasses add bulk loading and schema evolution."""

    has_transactional_ddl = False  # whether a transaction can alter a table's columns
    supports_backups = False  # whether it implements `write_backup` and `restore_backups`

    def __init__(self, connection: Any, check_cancelled: Callable[[], None] = lambda: None) -> None:
        """`check_cancelled` is called periodically, and may raise to cancel the operation."""
        self.connection = connection
        self.check_cancelled = check_cancelled
        self._history = load_history.LoadHistory(connection)

    def begin(self, loads: Sequence[TableLoad]) -> None:
        """Begin the transaction and lock the tables of `loads`, which also waits for a killed run's transaction."""

    def list_access_problems(self, write: TableWrite, columns: Iterable[str]) -> Iterable[str]:
        """Return each reason why `write` would be denied, with its remedy. `columns` are those known so far."""
        return ()

    def has_committed(self, run_id: str, loads: Sequence[TableLoad]) -> bool:
        """Only the tables of `loads` count: through another URL, the run may have a second transaction here."""
        return any(mark.run_id == run_id for load in loads for mark in self._history.read_marks(load))

    def close(self) -> None:
        """Release what must outlive the connection."""

    def read_state(self, write: TableWrite, *, counts_rows: bool = True) -> TableState | None:
        if not sa.inspect(self.connection).has_table(write.table, write.schema):
            return None
        return TableState(self._history.read_marks(write), self.count_readable_rows(write) if counts_rows else None)

    def count_readable_rows(self, write: TableWrite) -> int | None:
        """Return the row count, or None if the user may not read the table."""
        return self.count_rows(write)

    def track_row_changes(self, load: TableLoad) -> Callable[[], int] | None:
        """Return a function that gives the rows inserted from now on, less those deleted; or None if it cannot."""
        return None

    def get_commit_details(self) -> Mapping[str, Any]:
        """Return the values that the database stores with each mark."""
        return {}

    def get_table(self, write: TableWrite) -> sa.Table:
        return reflect_table(self.connection, write.table, write.schema)

    def find_table(self, write: TableWrite) -> sa.Table | None:
        try:
            return self.get_table(write)
        except sa.exc.NoSuchTableError:
            return None

    def count_rows(self, write: TableWrite) -> int:
        return int(self.connection.execute(sa.select(sa.func.count()).select_from(self.get_table(write))).scalar())

    def compare_schema(self, load: TableLoad) -> list[str]:
        """Describe each difference between `load` and its table. Raise if the table cannot be adapted to them."""
        if (table := self.find_table(load)) is None:
            return []
        column_types = get_logical_types(table)
        difference = compare_schemas(old=column_types, new=load.columns)
        removed = [f"column {name!r} is not in the rows" for name in difference.removed]
        added = [f"field {name!r} ({logical_type}) is new" for name, logical_type in difference.added.items()]
        provisional_columns = self.list_provisional_columns(load, table)
        retyped = [
            f"column {name!r} has no value yet, and becomes {load.columns[name]}" for name in provisional_columns
        ]
        conflicts = [
            f"{name!r} is {load.columns[name]}, but its column is {column_types[name]}"
            if name in difference.changed
            else f"{name!r} has more digits than its column holds, and is stored as decimal text"
            for name in self.list_mismatched_columns(load, table)
            if name not in provisional_columns
        ]
        if load.mode is WriteMode.SCD2 and VALID_FROM not in column_types:
            conflicts.append(f"it has no column {VALID_FROM!r}, so it is not an scd2 table")
        if load.replaces_table:
            if (table_key := tuple(column.name for column in table.primary_key)) != load.primary_key:
                removed.append(f"the primary key is ({', '.join(load.primary_key)}), and was ({', '.join(table_key)})")
            is_incompatible = bool(added or conflicts or removed) and not self.has_transactional_ddl
        else:
            is_incompatible = bool(conflicts or (added and not self.has_transactional_ddl))
        if is_incompatible:
            advice = "Alter the table, or rewrite it." if self.has_transactional_ddl else "Alter the table, or drop it."
            lines = [f"The rows do not fit table {load.table!r}. {advice}", *added, *conflicts, *removed]
            raise ConflictError("\n  ".join(lines), code="schema-mismatch")
        return added + conflicts + retyped + removed

    def list_mismatched_columns(self, load: TableLoad, table: sa.Table) -> list[str]:
        """Return the columns whose type does not suit `load`. An overwrite requires the type of a new column."""
        requires_exact_type = load.replaces_table and self.has_transactional_ddl
        mismatched = []
        for name, current_type, required_type in self._pair_column_types(load, table):
            # A field with no value is inferred as text, so a column of any other type is retained.
            if name in load.empty_columns and current_type != "text":
                continue
            if requires_exact_type:
                is_compatible = current_type in (required_type, "other")
            else:
                is_compatible = self._can_store_field(load, name, current_type, required_type)
            if not is_compatible:
                mismatched.append(name)
        return mismatched

    def list_provisional_columns(self, load: TableLoad, table: sa.Table) -> list[str]:
        """Return the columns that have only nulls, and whose inferred type `load` replaces without an overwrite.

        These are text columns whose field now has another type, and datetime columns whose values now have offsets.
        """
        if load.replaces_table or not self._history.read_marks(load):
            return []
        names = []
        for name, current_type, required_type in self._pair_column_types(load, table):
            column = table.columns[name]
            gains_type = _is_plain_text(column) and required_type != "text"
            gains_offset = current_type == "datetime" and required_type == ZONED_DATETIME
            can_change = (gains_type or gains_offset) and self.can_change_type(load, name)
            if can_change and not self._has_rows(table, column.is_not(None)):
                names.append(name)
        return names

    def can_change_type(self, load: TableLoad, name: str) -> bool:
        """Return whether the type of column `name` can change without breaking a view, a default or a constraint."""
        return False

    def validate_values(self, load: TableLoad, table: sa.Table) -> None:
        """Raise if a column of `table` would change a value of `load`."""
        for name in load.columns:
            column_type = table.columns[name].type
            profile = load.get_profile(name)
            if isinstance(column_type, sa.DateTime | sa.Time):
                validate_temporal_values(name, profile, column_type, has_time_zone=column_type.timezone)
                # MySQL's types have this attribute, and store whole seconds by default.
                if profile.fractional_second_value and (getattr(column_type, "fsp", 6) or 0) < 6:
                    raise create_inexact_error(name, column_type, profile.fractional_second_value)
            elif isinstance(column_type, sa.Float):
                if profile.non_float_value:
                    raise create_inexact_error(name, column_type, profile.non_float_value)
            elif (scale := getattr(column_type, "scale", None)) is not None and profile.scale > scale:
                raise create_inexact_error(name, column_type, f"{profile.scale} decimal places")

    def apply_loads(self, loads: Sequence[TableLoad], context: TransactionContext) -> None:
        """Create or alter the tables and write the rows of `loads`, without committing."""
        self._history.create_table()
        verified_loads = [
            context.verify_load(load, self.read_state(load, counts_rows=not load.is_overwrite)) for load in loads
        ]
        if backups := [load for load in loads if load.is_backup]:
            self.restore_backups(backups)
        loads = [verified.load for verified in verified_loads if not verified.load.is_backup]
        for load in loads:
            self.compare_schema(load)
            if load.schema and not sa.inspect(self.connection).has_schema(load.schema):
                self.connection.execute(sa.schema.CreateSchema(load.schema))
        self.prepare_tables([_to_overwrite(load) if self._has_provisional_schema(load) else load for load in loads])
        row_counters = list(map(self._create_row_counter, verified_loads))
        for load in loads:
            try:
                self._load_rows(load, context)
            except InexactValueError as error:
                raise InexactValueError(f"Cannot write {load.qualified_name!r}: {error}") from None
        for verified, count_rows in zip(verified_loads, row_counters, strict=True):
            marks = context.build_marks(verified, count_rows())
            self._history.replace_marks(verified.load, marks, self.get_commit_details())
        self.finalize_tables(loads)
        for load in loads:
            for key in self.list_unenforced_keys(load, list_keys_to_check(load)) if load.row_count else ():
                if values := self.find_duplicate_key(load, key):
                    report_duplicate_key(load, key, values, context)

    def write_backup(self, write: TableWrite, path: Path) -> int:
        """Copy the definition and the rows of the table to `path`, and return the row count."""
        raise NotImplementedError

    def restore_backups(self, loads: Sequence[TableLoad]) -> None:
        raise NotImplementedError

    def list_unenforced_keys(self, write: TableWrite, keys: Sequence[Sequence[str]]) -> list[Sequence[str]]:
        """Return those of `keys` that no constraint or index of the existing table makes unique."""
        if not keys or (table := self.find_table(write)) is None:
            return []
        constraints: list[Any] = [item for item in table.constraints if isinstance(item, sa.UniqueConstraint)]
        unique_columns = [
            set(constraint.columns.keys())
            for constraint in (table.primary_key, *constraints, *filter(_is_unique_over_all_rows, table.indexes))
        ]
        return [key for key in keys if not any(columns and columns.issubset(key) for columns in unique_columns)]

    def find_duplicate_key(self, load: TableLoad, key: Sequence[str]) -> Sequence[object] | None:
        """Return values of `key` that several rows of the table have, after `load` is applied."""
        table = self.get_table(load)
        columns = [table.columns[name] for name in key]
        query = sa.select(*columns).where(*(column.is_not(None) for column in columns)).group_by(*columns)
        return self.connection.execute(query.having(sa.func.count() > 1).limit(1)).first()  # type: ignore[no-any-return]

    def prepare_tables(self, loads: Sequence[TableLoad]) -> None:
        """Create the missing tables, and empty those that are overwritten."""
        # Tables are created first, because some databases commit implicitly after DDL.
        for load in loads:
            if self.find_table(load) is None:
                self.create_table(load)
        for load in reversed(loads):
            if load.replaces_table:
                self.connection.execute(self._define_table(load).delete())

    def finalize_tables(self, loads: Sequence[TableLoad]) -> None:
        """Create the indexes and constraints that are faster to build after the rows are inserted."""

    def create_table(self, load: TableLoad) -> None:
        table = self._define_table(load)
        if load.primary_key:
            table.append_constraint(sa.PrimaryKeyConstraint(*load.primary_key))
        table.create(self.connection)
        if not self.has_transactional_ddl:
            self.update_indexes(load)

    def update_indexes(self, load: TableLoad) -> None:
        """Create the missing indexes of `load`. An overwrite also drops the managed indexes that it does not list."""
        table = self.get_table(load)
        missing_indexes = {
            create_managed_name(load, is_unique, list(columns)): (is_unique, columns)
            for is_unique, keys in ((True, load.unique_keys), (False, load.indexes))
            for columns in keys
        }
        for index in list(table.indexes):
            is_required = missing_indexes.pop(str(index.name), None)
            if not is_required and load.replaces_table and str(index.name).startswith(MANAGED_NAME_PREFIX):
                index.drop(self.connection)
        for name, (is_unique, columns) in missing_indexes.items():
            sa.Index(name, *(table.columns[column] for column in columns), unique=is_unique).create(self.connection)

    def get_sql_type(self, logical_type: str, *, is_key: bool) -> Any:
        types = {
            "integer": sa.BigInteger(),
            "number": sa.Double(),
            "boolean": sa.Boolean(),
            "date": sa.Date(),
            "datetime": sa.DateTime(),
            "time": sa.Time(),
        }
        # Many databases cannot index unbounded text, and do not store offsets.
        return types.get(logical_type, sa.String(255) if is_key else sa.Text())

    def select_column_type(self, load: TableLoad, name: str, *, is_key: bool = False) -> Any:
        """Return the SQL type of a new column, which may be more specific than that of its logical type."""
        return self.get_sql_type(load.columns[name], is_key=is_key)

    def insert_rows(self, load: TableLoad) -> None:
        table = self.get_table(load)
        rows = self._parse_rows(load, table)
        while chunk := list(islice(rows, _INSERT_CHUNK_ROWS)):
            self.check_cancelled()
            self.connection.execute(table.insert(), chunk)

    def upsert_rows(self, load: TableLoad) -> None:
        """Update or insert each row by its identity columns. The last of several rows with one identity is stored."""
        table = self.get_table(load)
        nulls = dict.fromkeys(self.list_cleared_columns(load))
        for row in self._parse_rows(load, table):
            self.check_cancelled()
            conditions = [table.columns[name] == row[name] for name in load.identity_columns]
            if not self.connection.execute(table.update().where(*conditions).values(row | nulls)).rowcount:
                self.connection.execute(table.insert().values(row))

    def delete_window_rows(self, load: TableLoad) -> None:
        """Delete the rows that the pipeline of `load` wrote in its window."""
        table = self.get_table(load)
        column = table.columns[WINDOW_SINCE]
        parse = _PARSERS.get(get_column_logical_type(column.type), str)
        since, until = map(parse, load.window or ())
        conditions = [column >= since, column < until]
        if load.window_owner:
            owner = table.columns[WINDOW_OWNER]
            is_inherited = owner.is_(None) & column.not_in(list(map(parse, load.foreign_window_starts)))
            conditions.append((owner == load.window_owner) | is_inherited)
        self.connection.execute(table.delete().where(*conditions))

    def find_window_merge(self, load: TableLoad) -> tuple[WindowMerge, set[int]]:
        """Compare the keys of `load` with the table's. Also return the indexes of the rows that later windows have."""
        table = self.get_table(load)
        get_key = itemgetter(*load.merge_keys)
        keys = list(map(get_key, self._parse_rows(load, table)))
        names = [name for name in (*load.merge_keys, *WINDOW_COLUMNS) if name in table.columns]
        rows = self.connection.execute(sa.select(*(table.columns[name] for name in names))).mappings()
        merge, superseded_keys = compare_window_keys(load, set(keys), ((get_key(row), row) for row in rows))
        return merge, {index for index, key in enumerate(keys) if key in superseded_keys}

    def delete_matching_rows(self, load: TableLoad) -> None:
        """Delete the rows whose merge key occurs in `load`."""
        table = self.get_table(load)
        for conditions in self._iterate_key_conditions(load, table):
            self.connection.execute(table.delete().where(*conditions))

    def update_validity(self, load: TableLoad) -> None:
        """For each merge key in `load`, end the validity of each SCD2 version where the next version starts."""
        table = self.get_table(load)
        valid_from = table.columns[VALID_FROM]
        for conditions in self._iterate_key_conditions(load, table):
            query = sa.select(valid_from).where(*conditions).order_by(valid_from)
            starts = self.connection.execute(query).scalars().all()
            for start, end in zip(starts, [*starts[1:], None], strict=True):
                validity = {VALID_TO: end, IS_CURRENT: end is None}
                self.connection.execute(table.update().where(*conditions, valid_from == start).values(validity))

    def list_cleared_columns(self, load: TableLoad) -> list[str]:
        """Return the columns that an upsert sets to null: a row that it updates no longer belongs to a window."""
        return [name for name in WINDOW_COLUMNS if name not in load.columns and name in self.get_table(load).columns]

    def _create_row_counter(self, verified: VerifiedLoad) -> Callable[[], int | None]:
        """Return a function that gives the table's row count after the load, with no scan of a large table."""
        load = verified.load
        if load.is_overwrite:
            return lambda: load.row_count
        row_count = verified.state.row_count or 0 if verified.state and not load.is_refresh else 0
        is_small_load = row_count > max(MAX_COUNTED_ROWS, load.row_count * _TRACKING_COST_RATIO)
        if is_small_load and (get_change := self.track_row_changes(load)):
            return lambda: row_count + get_change()
        return partial(self.count_readable_rows, load)

    def _load_rows(self, load: TableLoad, context: TransactionContext) -> None:
        if load.profiles is not None and load.row_count and (table := self.find_table(load)) is not None:
            self.validate_values(load, table)
        if load.window and load.merge_keys:
            merge, superseded_indexes = self.find_window_merge(load)
            context.report_window_merge(merge)
            if superseded_indexes:
                load = exclude_staged_rows(load, superseded_indexes)
        if load.window:
            self.delete_window_rows(load)
        if load.mode is WriteMode.MERGE_OVERWRITE:
            self.delete_matching_rows(load)
        if load.identity_columns:
            self.upsert_rows(load)
        else:
            self.insert_rows(load)
        if load.mode is WriteMode.SCD2:
            self.update_validity(load)

    def _pair_column_types(self, load: TableLoad, table: sa.Table) -> Iterator[tuple[str, str, str]]:
        """For each column in both `load` and `table`, yield its name, its logical type, and that of a new column."""
        current_types = get_logical_types(table)
        for name, logical_type in load.columns.items():
            if name in current_types:
                yield name, current_types[name], self._get_stored_type(logical_type)

    def _get_stored_type(self, logical_type: str) -> str:
        """Return the logical type of the column that this database creates for `logical_type`."""
        return get_column_logical_type(self.get_sql_type(logical_type, is_key=False))

    def _can_store_field(self, load: TableLoad, name: str, current_type: str, required_type: str) -> bool:
        if current_type == load.columns[name] or can_store(current_type, required_type):
            return True
        narrower_type = load.get_profile(name).narrower_type
        return can_store_narrowed(current_type, narrower_type and self._get_stored_type(narrower_type))

    def _iterate_key_conditions(self, load: TableLoad, table: sa.Table) -> Iterator[list[Any]]:
        for row in self._parse_rows(load, table):
            self.check_cancelled()
            yield [table.columns[name] == row[name] for name in load.merge_keys]

    def _parse_rows(self, load: TableLoad, table: sa.Table) -> Iterator[dict[str, Any]]:
        column_types = get_logical_types(table)
        parsers = {name: _select_parser(load, name, column_types[name]) for name in load.columns}
        for cells in read_staged_rows(load):
            yield {
                name: None if cell == NULL_MARKER else parse(cell)
                for (name, parse), cell in zip(parsers.items(), cells, strict=True)
            }

    def _define_table(self, load: TableLoad) -> sa.Table:
        key_columns = {name for key in (load.primary_key, *load.unique_keys, *load.indexes) for name in key}
        columns = (
            sa.Column(name, self.select_column_type(load, name, is_key=name in key_columns), autoincrement=False)
            for name in load.columns
        )
        return sa.Table(load.table, sa.MetaData(), *columns, schema=load.schema)

    def _has_provisional_schema(self, load: TableLoad) -> bool:
        """Return whether the table is empty and has the text columns of a load with no rows, so can be recreated."""
        if not self.has_transactional_ddl or load.replaces_table or (table := self.find_table(load)) is None:
            return False
        mismatched = self.list_mismatched_columns(_to_overwrite(load), table)
        is_provisional = mismatched and all(_is_plain_text(table.columns[name]) for name in mismatched)
        if not is_provisional or set(table.columns.keys()) != set(load.columns) or self._has_rows(table):
            return False
        return bool(self._history.read_marks(load))

    def _has_rows(self, table: sa.Table, *conditions: Any) -> bool:
        query = sa.select(sa.literal(1)).select_from(table).where(*conditions).limit(1)
        return bool(self.connection.execute(query).first())


def create_managed_name(load: TableLoad, *definition: object) -> str:
    """Return the name of an index or a constraint. It is a digest of `definition`, whose repr must stay stable."""
    return MANAGED_NAME_PREFIX + digest_value((load.table, definition))[:20]


def _to_overwrite(load: TableLoad) -> TableLoad:
    return replace(load, mode=WriteMode.OVERWRITE)


def _select_parser(load: TableLoad, name: str, column_type: str) -> Callable[[str], Any]:
    if column_type == "other" and load.get_profile(name).storage_type == "binary":
        return b64decode
    if column_type == "text" and load.columns[name] == "boolean":
        return format_boolean
    return _PARSERS.get(column_type, str)


def _is_unique_over_all_rows(index: sa.Index) -> bool:
    is_partial = any(name.endswith("_where") and value is not None for name, value in index.dialect_kwargs.items())
    return index.unique and not is_partial and len(index.columns) == len(index.expressions)


def _is_plain_text(column: sa.Column[Any]) -> bool:
    """Return whether `column` has the type of a field with no value. Any other, such as varchar, is a user's choice."""
    return type(column.type) is sa.TEXT
