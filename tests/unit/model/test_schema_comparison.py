from streamdag.model.schema_comparison import TypeChange, compare_schemas


def test_added_removed_and_changed_fields():
    difference = compare_schemas(
        old={"id": "integer", "code": "integer", "legacy": "string"},
        new={"note": "string", "code": "string", "id": "integer"},
    )
    assert difference.added == {"note": "string"}
    assert difference.removed == {"legacy": "string"}
    assert difference.changed == {"code": TypeChange(old="integer", new="string")}
    assert not difference.is_empty


def test_field_order_is_not_a_difference():
    assert compare_schemas(old={"a": "date", "b": "time"}, new={"b": "time", "a": "date"}).is_empty
