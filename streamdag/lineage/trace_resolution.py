"""Resolving the traces of a run's steps into the stored columns that each published column depends on."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from streamdag.model.identifiers import query_mentions_table
from streamdag.model.traces import (
    Dependence,
    FieldUse,
    StepTrace,
    StoredTable,
    TableChange,
    WrittenTable,
    get_weaker_dependence,
)
from streamdag.sdk.stored_tables import get_dialect, list_queried_tables
lazy from streamdag.compute.sql.query_lineage import resolve_query_lineage

_ROWS_KEY = "*"  # in a step's `lineage`
_UNKNOWN_COLUMNS = "*"
_DEPENDENCES_BY_SPECIFICITY: tuple[Dependence, ...] = ("computed", "copied", "rows", "opaque")


class LineageNode(NamedTuple):
    """A column of a stored table, that table's set of rows, or an opaque step, whose label is in `table`."""

    table: str
    name: str = ""
    kind: Literal["column", "rows", "opaque"] = "column"

    def __str__(self) -> str:
        return f"{self.table}: {self.name}" if self.kind == "column" else f"{self.table} ({self.kind})"


class LineageEdge(NamedTuple):
    how: Dependence
    steps: tuple[str, ...] = ()


Upstream = dict[LineageNode, LineageEdge]


def is_more_specific(first: Dependence, second: Dependence) -> bool:
    return _DEPENDENCES_BY_SPECIFICITY.index(first) < _DEPENDENCES_BY_SPECIFICITY.index(second)


def merge_upstreams(upstreams: Iterable[Upstream]) -> Upstream:
    """Return the union of `upstreams`, with the most specific edge to each node."""
    merged: Upstream = {}
    for upstream in upstreams:
        for node, edge in upstream.items():
            if node not in merged or is_more_specific(edge.how, merged[node].how):
                merged[node] = edge
    return merged


class _TableLineage(NamedTuple):
    columns: dict[str, Upstream]
    rows: Upstream

    @classmethod
    def create_uniform(cls, fields: Iterable[str], upstream: Upstream) -> _TableLineage:
        return cls(dict.fromkeys(fields, upstream), upstream)

    def list_upstreams(self) -> list[Upstream]:
        return [*self.columns.values(), self.rows]


class ColumnLineageResolver:
    def __init__(
        self,
        pipeline_id: str,
        traces: Sequence[StepTrace],
        get_table_name: Callable[[StoredTable], str],
        get_published_tables: Callable[[str], Mapping[str, Sequence[str]]] = lambda _: {},
        has_unpublished_files: Callable[[str], bool] = lambda _: False,
        get_columns_by_title: Callable[[str], Mapping[str, str] | None] = lambda _: None,
    ) -> None:
        """The last three arguments take a result of `get_table_name`.

        `get_published_tables` returns the columns of each pipeline output that the name refers to.
        `has_unpublished_files` is true of a glob that also matches other files. `get_columns_by_title` returns the
        column under each header, if a published table has titles as its headers.
        """
        self._get_table_name = get_table_name
        self._get_published_tables = get_published_tables
        self._has_unpublished_files = has_unpublished_files
        self._get_columns_by_title = get_columns_by_title
        self.upstream_by_node: dict[LineageNode, Upstream] = {}
        self.read_columns: dict[str, dict[str, None]] = {}  # by table
        self.queried_tables: set[str] = set()  # for these, `read_columns` may be incomplete
        self.resources: dict[str, set[str]] = {}  # the names that each table has in the pipeline
        self._tables: dict[str, _TableLineage] = {}  # those in the stream after the current step
        self._all_inputs: Upstream = {}
        for number, trace in enumerate(traces, 1):
            self._step_name = trace["name"]
            self._step_label = f"{pipeline_id} step {number}, {trace['name']}"
            self._unknown_upstream: Upstream = {}
            self._apply_trace(trace)
            for written in trace["written"]:
                self._record_write(written)

    def _apply_trace(self, trace: StepTrace) -> None:
        changes = {
            name: TableChange(input_name=name, fields=list(table.columns))
            for name, table in self._tables.items()
            if trace["opaque"] and name not in trace["removed_tables"]
        }
        changes |= trace["changed"]
        opaque_upstream = {}
        if "declared" in trace:
            declared = trace["declared"]
            changes = {name: self._apply_declarations(name, change, declared) for name, change in changes.items()}
        elif trace["opaque"]:
            opaque_upstream = self._unknown_upstream = self._add_opaque_tables(self._tables.values())
        outputs = {
            name: _TableLineage.create_uniform(change["fields"], opaque_upstream)
            if opaque_upstream and change.get("input_name") not in trace["unchanged_tables"]
            else self._resolve_change(name, change)
            for name, change in changes.items()
        }
        for name in trace["removed_tables"]:
            self._tables.pop(name, None)
        self._tables |= outputs

    def _apply_declarations(
        self, table: str, change: TableChange, declared: Mapping[str, Sequence[str]]
    ) -> TableChange:
        """Return `change` with the origins that `declared` specifies for the fields and rows of `table`.

        `declared` is the step's `lineage`. Its keys and origins are `field` or `resource.field`.
        """
        derived = dict(change.get("derived", {}))
        row_uses = list(change.get("rows", []))
        input_name = change.get("input_name") if change.get("input_name") in self._tables else None
        for field in (*change["fields"], _ROWS_KEY):
            is_qualified = f"{table}.{field}" in declared
            origins = declared.get(f"{table}.{field}" if is_qualified else field)
            if origins is None:
                continue
            pairs = [self._resolve_origin(origin, input_name) for origin in origins]
            other_rows: list[FieldUse] = [(name, None, "rows") for name, _ in pairs if name != input_name]
            if field != _ROWS_KEY:
                derived[field] = [*((name, origin, "computed") for name, origin in pairs), *other_rows]
                if not input_name:
                    row_uses += other_rows
            elif is_qualified or any(name for name, _ in pairs):  # a bare `*` needs an origin that exists
                row_uses += [*((name, origin, "rows") for name, origin in pairs), *other_rows]
        return {**change, "derived": derived, "rows": row_uses}

    def _resolve_origin(self, origin: str, input_name: str | None) -> tuple[str | None, str]:
        """Return the table and the field that `origin` names. The table is None if it is unknown or ambiguous."""
        if input_name and origin in self._tables[input_name].columns:
            return input_name, origin
        for name, table in self._tables.items():
            if origin.startswith(f"{name}.") and (field := origin[len(name) + 1 :]) in table.columns:
                return name, field
        candidates = [] if input_name else [name for name, table in self._tables.items() if origin in table.columns]
        return candidates[0] if len(candidates) == 1 else None, origin

    def _resolve_change(self, name: str, change: TableChange) -> _TableLineage:
        fields = change["fields"]
        derived = change.get("derived", {})
        if source := change.get("source"):
            base = self._resolve_source(source, [field for field in fields if field not in derived], name)
        elif query := change.get("query"):
            base = self._resolve_stream_query(query, fields)
        elif change.get("input_name") in self._tables:
            base = self._tables[change["input_name"]]
        else:
            base = _TableLineage({}, {} if change.get("rows") else self._get_unknown_upstream())
        columns = {
            field: self._resolve_uses(derived[field], self._tables)
            if field in derived
            else self._get_upstream(base, field)
            for field in fields
        }
        row_upstream = self._resolve_uses(change.get("rows", []), self._tables)
        return _TableLineage(columns, merge_upstreams([base.rows, row_upstream]))

    def _get_upstream(self, table: _TableLineage | None, field: str | None) -> Upstream:
        """Return the upstream of `field`, or of the rows if it is None."""
        upstream = table and (table.rows if field is None else table.columns.get(field))
        return upstream if isinstance(upstream, dict) else self._get_unknown_upstream()

    def _resolve_uses(self, uses: Iterable[FieldUse], tables: Mapping[str, _TableLineage]) -> Upstream:
        return merge_upstreams(
            self._extend_edges(self._get_upstream(tables.get(table or ""), field), dependence)
            for table, field, dependence in uses
        )

    def _extend_edges(self, upstream: Upstream, dependence: Dependence) -> Upstream:
        """Return `upstream` with each edge continued through the current step."""
        current = (self._step_name,)
        return {
            node: LineageEdge(
                get_weaker_dependence(edge.how, dependence),
                edge.steps if edge.steps[-1:] == current else edge.steps + current,
            )
            for node, edge in upstream.items()
        }

    def _resolve_stream_query(self, query: str, fields: list[str]) -> _TableLineage:
        tables = {name.casefold(): table for name, table in self._tables.items()}

        def get_columns(name: str) -> list[str] | None:
            return list(table.columns) if (table := tables.get(name.casefold())) else None

        def resolve_uses(uses: list[FieldUse]) -> Upstream:
            folded_uses = (((table or "").casefold(), field, dependence) for table, field, dependence in uses)
            return self._resolve_uses(folded_uses, tables)

        if not (lineage := resolve_query_lineage(query, fields, get_columns)):
            mentioned = (table for name, table in tables.items() if query_mentions_table(query, name))
            return _TableLineage.create_uniform(fields, self._add_opaque_tables(mentioned))
        columns = {field: resolve_uses(uses) for field, (_, uses) in zip(fields, lineage.columns, strict=True)}
        return _TableLineage(columns, resolve_uses(lineage.rows))

    def _resolve_source(self, stored: StoredTable, fields: list[str], resource: str) -> _TableLineage:
        if "query" in stored:
            self.queried_tables.update(map(self._get_table_name, list_queried_tables(stored)))
            table = self._resolve_database_query(stored, fields, resource)
            return table or self._resolve_opaque_query(stored, fields, resource)
        source_name = self._get_table_name(stored)
        published = self._get_published_tables(source_name)
        columns_by_table = dict(published)
        if not published or self._has_unpublished_files(source_name):
            columns_by_table[source_name] = fields
        row_upstream = {LineageNode(name, kind="rows"): LineageEdge("rows") for name in published}
        table = _TableLineage({field: {} for field in fields}, row_upstream)
        if not (published and stored.get("renamed")):
            for name, columns in columns_by_table.items():
                titles = self._get_columns_by_title(name) if name in published and not stored.get("packaged") else None
                for field, column in (titles or dict(zip(columns, columns, strict=True))).items():
                    if field in table.columns:
                        table.columns[field][LineageNode(name, column)] = LineageEdge("copied")
        if unmatched_fields := [field for field, upstream in table.columns.items() if not upstream]:
            nodes = (LineageNode(name, column) for name, columns in published.items() for column in columns)
            opaque_upstream = self._add_opaque_node([dict.fromkeys(nodes, LineageEdge("copied"))])
            table.columns.update(dict.fromkeys(unmatched_fields, opaque_upstream))
        for name, columns in columns_by_table.items():
            self.read_columns.setdefault(name, {}).update(dict.fromkeys(columns))
            self.resources.setdefault(name, set()).add(resource)
        self._all_inputs |= merge_upstreams(table.list_upstreams())
        return table

    def _resolve_database_query(self, stored: StoredTable, fields: list[str], resource: str) -> _TableLineage | None:
        """Return None if the query cannot be analysed."""
        location = stored["location"]

        def get_columns(table: str) -> Sequence[str] | None:
            published = self._get_published_tables(self._get_table_name(StoredTable(location=location, table=table)))
            return next(iter(published.values()), None)

        if not (lineage := resolve_query_lineage(stored["query"], fields, get_columns, get_dialect(stored))):
            return None
        used_columns: dict[str, list[str]] = {}
        for table, column, _ in lineage.get_all_uses("rows"):
            used_columns.setdefault(str(table), []).extend(filter(None, [column]))
        tables = {
            name: self._resolve_source(StoredTable(location=location, table=name), columns, resource)
            for name, columns in used_columns.items()
        }
        pairs = zip(fields, lineage.columns, strict=True)
        upstreams = {field: self._resolve_uses(uses, tables) for field, (_, uses) in pairs}
        return _TableLineage(upstreams, self._resolve_uses(lineage.rows, tables))

    def _resolve_opaque_query(self, stored: StoredTable, fields: list[str], resource: str) -> _TableLineage:
        """Return the lineage of a query that cannot be analysed: it may use any column of the tables that it names."""
        tables = []
        for queried in list_queried_tables(stored):
            published = self._get_published_tables(self._get_table_name(queried))
            known_columns = [column for columns in published.values() for column in columns]
            tables.append(self._resolve_source(queried, known_columns or [_UNKNOWN_COLUMNS], resource))
        return _TableLineage.create_uniform(fields, self._add_opaque_tables(tables))

    def _add_opaque_tables(self, tables: Iterable[_TableLineage]) -> Upstream:
        return self._add_opaque_node(upstream for table in tables for upstream in table.list_upstreams())

    def _add_opaque_node(self, upstreams: Iterable[Upstream]) -> Upstream:
        """Make the current step an opaque node that depends on `upstreams`, and return the upstream of its outputs."""
        node = LineageNode(self._step_label, kind="opaque")
        self.upstream_by_node[node] = merge_upstreams([self.upstream_by_node.get(node, {}), *upstreams])
        self.upstream_by_node[node].pop(node, None)
        self._all_inputs[node] = LineageEdge("opaque")
        return {node: LineageEdge("opaque")}

    def _get_unknown_upstream(self) -> Upstream:
        """Return the upstream of a field without a recorded origin, which may depend on any pipeline input so far."""
        self._unknown_upstream = self._unknown_upstream or self._add_opaque_node([self._all_inputs])
        return self._unknown_upstream

    def _record_write(self, written: WrittenTable) -> None:
        name = self._get_table_name(written["target"])
        table = self._tables.get(written["table"] or "")
        added_columns = written.get("added", {})

        def resolve_fields(fields: Iterable[str], dependence: Dependence) -> Upstream:
            return merge_upstreams(self._extend_edges(self._get_upstream(table, field), dependence) for field in fields)

        upstreams = {
            LineageNode(name, column): resolve_fields(added_columns[column], "computed")
            if column in added_columns
            else self._get_upstream(table, column)
            for column in written["types"]
        }
        key_upstream = resolve_fields(written.get("keys", ()), "rows")
        upstreams[LineageNode(name, kind="rows")] = merge_upstreams([self._get_upstream(table, None), key_upstream])
        for node, upstream in upstreams.items():
            self.upstream_by_node[node] = merge_upstreams([self.upstream_by_node.get(node, {}), upstream])
        self.resources.setdefault(name, set()).update(filter(None, [written["table"], written["target"].get("table")]))
