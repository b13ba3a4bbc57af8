"""Typed access to the records of one type."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from streamdag.model.codec import decode_record, encode_record
from streamdag.process.locks import Lock
from streamdag.state.store import FORMAT_VERSION, RecordChange, Store, validate_format_version

# Added to each record whose layout depends on the format version. A record without it has format 1.
_FORMAT_KEY = "$format"


class Repository[Record]:
    def __init__(
        self,
        store: Store,
        record_type: str,
        annotation: Any,
        migrate: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
    ) -> None:
        """`annotation` is the type `Record`. `migrate` converts a value of format 1, if the layout has changed."""
        self._store = store
        self._record_type = record_type
        self._annotation = annotation
        self._migrate = migrate

    def get(self, key: str) -> Record | None:
        value = self._store.get(self._record_type, key)
        return None if value is None else self._decode(value)

    def get_all(self) -> dict[str, Record]:
        return {key: self._decode(value) for key, value in self._store.get_all(self._record_type).items()}

    def list_keys(self) -> list[str]:
        return list(self._store.get_all(self._record_type))

    def list_projects(self) -> list[str]:
        """Return the projects in the store whose instance of this name has records of this type."""
        return self._store.list_projects(self._record_type)

    def build_change(self, key: str, record: Record | None) -> RecordChange:
        """Return the change that stores `record`, or deletes `key` if `record` is None, for `State.commit`."""
        if record is None:
            return self._record_type, key, None
        value = encode_record(record, self._annotation)
        return self._record_type, key, {**value, _FORMAT_KEY: FORMAT_VERSION} if self._migrate else value

    def build_changes(self, records: Mapping[str, Record | None]) -> list[RecordChange]:
        return [self.build_change(key, record) for key, record in records.items()]

    def save(self, key: str, record: Record | None, held_locks: Sequence[Lock] = ()) -> None:
        self.save_all({key: record}, held_locks)

    def save_all(self, records: Mapping[str, Record | None], held_locks: Sequence[Lock] = ()) -> None:
        """Store or delete `records` in one transaction."""
        if records:
            self._store.write(self.build_changes(records), held_locks)

    def _decode(self, value: Any) -> Record:
        if self._migrate and (version := value.pop(_FORMAT_KEY, 1)) != FORMAT_VERSION:
            validate_format_version(version, "this project")
            value = self._migrate(value)
        record: Record = decode_record(value, self._annotation)
        return record
