"""Recording where a step's fields come from. The traces are resolved into lineage only on request."""

from collections import Counter
from collections.abc import Iterable

from streamdag.connectors.destination import get_table_destination
from streamdag.model.descriptor import Descriptor
from streamdag.model.identifiers import matches_name_pattern
from streamdag.model.table_loads import TableLoad, TableTarget
from streamdag.model.traces import Dependence, FieldUse, StepTrace, StoredTable, TableChange, WrittenTable, weaken_uses
from streamdag.model.traits import StepTraits
from streamdag.model.write_modes import IS_CURRENT, VALID_FROM, VALID_TO, WINDOW_COLUMNS
from streamdag.sdk.stored_tables import get_public_location


class Derivation:
    """One resource's part of a trace, in terms of the step's input."""

    def __init__(self, input_name: str | None = None, source: StoredTable | None = None) -> None:
        self.input_name = input_name
        self.source = source
        self.query: str | None = None
        self.derived: dict[str, list[FieldUse]] = {}
        self.rows: list[FieldUse] = []
        self._row_sources: set[Derivation] = set()

    def list_uses(self, field: str | None, dependence: Dependence) -> list[FieldUse]:
        """Return the inputs of `field`, or of the rows if it is None. A table that the step itself read is opaque."""
        input_use: FieldUse = (self.input_name, field, "copied" if self.input_name else "opaque")
        uses = [input_use, *self.rows] if field is None else self.derived.get(field, [input_use])
        return weaken_uses(uses, dependence)

    def list_row_uses(self, others: Iterable[Derivation]) -> list[FieldUse]:
        """Return a field's dependence on the rows of `others`. For a new table, record it for all its rows instead."""
        if self.input_name:
            return [use for other in others for use in other.list_uses(None, "rows")]
        for other in others:
            if other not in self._row_sources:
                self._row_sources.add(other)
                self.rows += other.list_uses(None, "rows")
        return []

    def apply_traits(self, input_fields: Iterable[str], traits: StepTraits) -> None:
        """Make the rows, and each written field without declared origins, depend on every field that the step reads."""
        patterns = traits.fields_read or ()
        read_fields = [
            name for name in input_fields if any(matches_name_pattern(pattern, name) for pattern in patterns)
        ]
        for field in traits.fields_written or ():
            self.derived.setdefault(field, [(self.input_name, name, "computed") for name in read_fields])
        self.rows += [(self.input_name, name, "rows") for name in read_fields]

    def build_change(self) -> TableChange:
        properties = {
            "input_name": self.input_name,
            "source": self.source,
            "query": self.query,
            "derived": self.derived,
            "rows": list(dict.fromkeys(self.rows)),
        }
        return {key: value for key, value in properties.items() if value}  # type: ignore[return-value]


class StepTracer:
    """Builds one step's trace. The step is opaque unless `is_complete` is set."""

    def __init__(self) -> None:
        self.input_fields: dict[str, list[str]] = {}  # by table
        self.derivations: list[Derivation] | None = None  # one for each resource that is sent
        self.is_complete = False
        self.unchanged_tables: list[str] = []
        self.written_tables: list[WrittenTable] = []

    def record_input(self, package: Descriptor) -> None:
        self.input_fields = _get_fields_by_table(package)

    def build_trace(self, step_name: str, package: Descriptor) -> StepTrace:
        """Return the trace for the output `package`, without `written_tables`, which are known after the last row."""
        output_fields = _get_fields_by_table(package)
        changes = {}
        for index, (table, fields) in enumerate(output_fields.items()):
            change = (self.derivations[index] if self.derivations else Derivation(table)).build_change()
            if change != {"input_name": table} or fields != self.input_fields.get(table):
                changes[table] = TableChange(**{**change, "fields": fields})
        return StepTrace(
            name=step_name,
            opaque=not self.is_complete,
            changed=changes,
            removed_tables=[table for table in self.input_fields if table not in output_fields],
            unchanged_tables=[] if self.is_complete else self.unchanged_tables,
            written=[],
        )

    def record_file(
        self,
        location: str,
        table: Descriptor,
        row_count: int,
        size: int,
        fields_by_title: dict[str, str],
        *,
        rejected: bool = False,
    ) -> None:
        """Record a dumped file of `size` bytes. `rejected` means that it has quarantined rows."""
        written = WrittenTable(
            target={"location": location},
            table=None if rejected else table["name"],
            types={field["name"]: field.get("type", "string") for field in table["schema"]["fields"]},
            rows=row_count,
            bytes=size,
        )
        if fields_by_title:
            written["fields_by_title"] = fields_by_title
        self.written_tables.append(written)

    def record_load(self, load: TableLoad, location: str) -> None:
        """Add the table that `load` writes to `written_tables`. `location` is the expanded address of `load`."""
        dataset_id = get_table_destination(load.destination).get_dataset_id(TableTarget(location, load))
        target = StoredTable(location=get_public_location(load.address, dataset_id.location))
        if dataset_id.table:
            target["table"] = dataset_id.table
        added: dict[str, list[str]] = {name: [] for name in WINDOW_COLUMNS} if load.window else {}
        if load.effective_column:
            added |= {name: [load.effective_column] for name in (VALID_FROM, VALID_TO, IS_CURRENT)}
        self.written_tables.append(
            WrittenTable(
                target=target,
                table=None if load.is_quarantine else load.resource,
                types=dict(load.columns),
                rows=load.row_count,
                keys=list(load.merge_keys),
                added=added,
            )
        )


def _get_fields_by_table(package: Descriptor) -> dict[str, list[str]]:
    """Return the field names by resource name. Resources may share a name until a dump: the second is then `name#2`."""
    tables = {}
    name_counts = Counter[str]()
    for resource in package["resources"]:
        name = str(resource.get("name"))
        name_counts[name] += 1
        unique_name = name if name_counts[name] == 1 else f"{name}#{name_counts[name]}"
        tables[unique_name] = _list_field_names(resource.get("schema"))
    return tables


def _list_field_names(schema: object) -> list[str]:
    """Return the field names of `schema`, which may be malformed: a resource without rows is not validated."""
    fields = schema.get("fields") if isinstance(schema, dict) else None
    return [str(field.get("name")) for field in fields if isinstance(field, dict)] if isinstance(fields, list) else []
