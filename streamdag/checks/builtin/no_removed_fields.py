from streamdag.checks.tables import Tables
from streamdag.checks.versions.table import compare_table_schemas
from streamdag.errors import CheckFailed, format_list


def check(new: Tables, old: Tables) -> None:
    failures = []
    for name, old_table in old.stored.items():
        if removed := compare_table_schemas(old=old_table, new=new.stored.get(name)).removed:
            failures.append(
                f"{name} no longer has {format_list(removed)}." if name in new else f"The table {name} is missing."
            )
    CheckFailed.if_any(failures)
