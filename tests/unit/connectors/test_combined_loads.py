import pytest

from streamdag.connectors.combined_loads import combine_loads
from streamdag.connectors.staged_rows import read_staged_records
from streamdag.model.table_loads import TableTarget, TableWrite
from support.project import raises_error
from support.table_loads import stage_columns


@pytest.fixture
def stage(tmp_path):
    def stage(mode="append", **columns):
        """Stage `columns`, each a field's type and its cells."""
        write = TableWrite(destination="delta", address="", table="t", resource="t", mode=mode, merge_keys=["id"])
        fields = [{"name": name, "type": field_type} for name, (field_type, _) in columns.items()]
        return stage_columns(TableTarget("t", write), fields, [cells for _, cells in columns.values()], tmp_path).write

    return stage


def test_columns_are_united_and_widened(stage):
    load = combine_loads(
        [
            stage(id=("integer", ["1"]), day=("string", [None]), note=("boolean", ["true"])),
            stage(
                note=("string", ['a"\nb']), id=("number", ["2.5"]), day=("date", ["2024-01-01"]), new=("integer", ["7"])
            ),
        ]
    )
    assert load.columns == {"id": "number", "day": "date", "note": "text", "new": "integer"}
    assert (load.row_count, load.empty_columns, load.get_profile("id").scale) == (2, (), 1)
    assert [list(record.values()) for record in read_staged_records(load)] == [
        ["1", None, "true", None],
        ["2.5", "2024-01-01", 'a"\nb', "7"],
    ]


def test_later_group_replaces_an_earlier_one(stage):
    loads = [stage("merge_overwrite", id=("number", cells)) for cells in (["1", "1", "2"], ["1.0", "3"])]
    assert [record["id"] for record in read_staged_records(combine_loads(loads))] == ["2", "1.0", "3"]


def test_incompatible_types_are_refused(stage):
    with raises_error("schema-mismatch", "'id'", "date", "integer"):
        combine_loads([stage(id=("integer", ["1"])), stage(id=("date", ["2024-01-01"]))])
