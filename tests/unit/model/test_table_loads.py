import pytest

from streamdag.model.table_loads import TableWrite
from streamdag.model.write_modes import WriteMode


def create_write(**fields):
    return TableWrite(destination="sql", address="sqlite:///data.db", table="t", resource="t", **fields)


@pytest.mark.parametrize(("name", "mode"), [("rewrite", WriteMode.OVERWRITE), ("update", WriteMode.MERGE_UPSERT)])
def test_write_mode_accepts_dpp_names(name, mode):
    assert WriteMode(name) is mode


def test_write_is_immutable_when_created_from_parameters():
    keys = ["id"]
    write = create_write(mode="update", merge_keys=keys, indexes=[keys], options={"catalog": "main"})
    keys.append("name")
    assert (write.mode, write.merge_keys, write.indexes) == (WriteMode.MERGE_UPSERT, ("id",), (("id",),))
    with pytest.raises(TypeError):
        write.options["catalog"] = "other"


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("append", ()), ("merge_overwrite", ()), ("merge_upsert", ("id",)), ("scd2", ("id", "__valid_from"))],
)
def test_identity_columns_depend_on_the_mode(mode, expected):
    assert create_write(mode=mode, merge_keys=["id"]).identity_columns == expected
