from streamdag import Execution, Package, Selector, StepTraits, col, processor, to_field_patterns


def get_traits(field: str, resources: Selector) -> StepTraits:
    return StepTraits(
        execution=Execution.ROW_WISE,
        resources=resources,
        fields_read=to_field_patterns([field]),
        fields_written=[field],
    )


@processor(traits=get_traits)
def pad(package: Package, *, field: str, width: int, resources: Selector = None) -> None:
    """Pad the text of a field with leading zeros.

    field: Its name
    width: The minimum number of characters
    """
    for table in package.select(resources):
        table.map_batches(lambda batch: batch.with_columns(col(field).cast(str).str.zfill(width)))
        table.add_field(field, "string")
