from streamdag.checks.tables import Tables
from streamdag.checks.versions.table import compare_table_schemas
from streamdag.errors import CheckFailed


def check(new: Tables, old: Tables) -> None:
    CheckFailed.if_any(
        f"In {name}, {field_name!r} was {change.old}, and is {change.new}."
        for name, old_table in old.stored.items()
        for field_name, change in compare_table_schemas(old=old_table, new=new.stored.get(name)).changed.items()
    )
