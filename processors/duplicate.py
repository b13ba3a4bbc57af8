from copy import deepcopy

from streamdag import Package, StepTraits, processor


@processor(traits=StepTraits(copies_resources=True))
def duplicate(
    package: Package,
    *,
    source: str | None = None,
    target_name: str | None = None,
    target_path: str | None = None,
    duplicate_to_end: bool = False,
    batch_size: int | None = None,
) -> None:
    """Add a copy of a resource, directly after it.

    source: Its name; by default, the first resource
    target_name: `NAME_copy` by default
    target_path: `TARGET-NAME.csv` by default
    duplicate_to_end: Puts the copy last instead
    batch_size: Accepted for compatibility with dpp, and ignored
    """
    table = package.get_table(source or package.select(0, tables_only=False)[0].name)
    name = target_name or f"{table.name}_copy"
    descriptor = {**deepcopy(table.descriptor), "name": name, "path": target_path or f"{name}.csv"}
    copy = package.append(descriptor, table.batches(), after=None if duplicate_to_end else table)
    copy.increment = table.increment
    copy.derivation = deepcopy(table.derivation)
