"""The dependencies between the dataflows of one provider."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise

from streamdag.metadata.compiler.endpoints import Endpoint
from streamdag.metadata.dataflows import DataFlowEntry
from streamdag.metadata.models import Connection, DataFlow, Destination, Source
from streamdag.metadata.records import MetadataError, SettingError
from streamdag.model.identifiers import join_qualified_name
from streamdag.storage.addresses import redact_address

MAX_ORDER_PAIRS = 100_000


class DataFlowOrdering:
    """`upstream` has the names of the dataflows that each dataflow depends on, by its name."""

    def __init__(self, entries: Sequence[DataFlowEntry], get_endpoint: Callable[[Connection], Endpoint]) -> None:
        self._get_endpoint = get_endpoint
        # The names at the next lower `execution_order`, by group and order.
        self._predecessors: dict[tuple[int | None, int], list[str]] = {}
        self._pair_counts: dict[int | None, int] = defaultdict(int)  # by group
        self._add_group_dependencies(entries)
        self.upstream = {entry.name: self._predecessors.get(_get_position(entry), []) for entry in entries}
        self._add_table_dependencies([entry for entry in entries if isinstance(entry, DataFlow)])

    def validate_position(self, flow: DataFlow) -> None:
        if flow.execution_order and flow.group_number is None:
            message = "'execution_order' applies only within a group. Set 'group_number'."
            raise SettingError(("execution_order",), message, "missing-key")
        if _get_position(flow) in self._predecessors and self._pair_counts[flow.group_number] > MAX_ORDER_PAIRS:
            message = f"A group may order at most {MAX_ORDER_PAIRS:,} pairs of dataflows. Split the group."
            raise SettingError(("group_number",), message, "limit-exceeded")

    def _add_group_dependencies(self, entries: Sequence[DataFlowEntry]) -> None:
        groups: dict[int, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
        for entry in entries:
            if entry.group_number is not None:
                groups[entry.group_number][entry.execution_order or 0].append(entry.name)
        for group_number, names_by_order in groups.items():
            for previous_order, order in pairwise(sorted(names_by_order)):
                self._predecessors[group_number, order] = names_by_order[previous_order]
                self._pair_counts[group_number] += len(names_by_order[previous_order]) * len(names_by_order[order])

    def _add_table_dependencies(self, flows: list[DataFlow]) -> None:
        """Order the dataflows that read and write one database. The pipeline graph treats a database as one input."""
        writers_by_table = defaultdict(list)
        readers = []
        for flow in flows:
            with suppress(MetadataError):  # reported when that dataflow is compiled
                if destination_table := self._identify_table(flow.destination):
                    writers_by_table[destination_table].append(flow.name)
                    source_table = self._identify_table(flow.source)
                    if source_table and source_table[0] == destination_table[0]:
                        readers.append((flow.name, source_table))
        for reader, table in readers:
            for writer in writers_by_table[table]:
                if writer not in self.upstream[reader] and reader not in self._find_ancestors(writer):
                    self.upstream[reader] = [*self.upstream[reader], writer]  # a copy, as a group shares its list

    def _identify_table(self, reference: Source | Destination) -> tuple[str, str] | None:
        """Return the database's address and the table's name, or None if the connection is not a database."""
        endpoint = self._get_endpoint(reference.connection)
        if endpoint.format != "sql":
            return None
        return redact_address(endpoint.address), join_qualified_name(reference.schema_name, reference.table).casefold()

    def _find_ancestors(self, name: str) -> set[str]:
        """Return `name`, and the names of its direct and indirect dependencies."""
        ancestors: set[str] = set()
        frontier = {name}
        while frontier:
            ancestors |= frontier
            frontier = {parent for child in frontier for parent in self.upstream[child]} - ancestors
        return ancestors


def _get_position(entry: DataFlowEntry) -> tuple[int | None, int]:
    return entry.group_number, entry.execution_order or 0
