"""The effect of an upgrade of streamdag on a pipeline.

A pipeline that only overwrites becomes dirty, because the new version may parse values differently. Others stay clean.
"""

from streamdag.model.run_records import Success


def is_idempotent(success: Success) -> bool:
    """Return whether repeating the run would only overwrite. User code that updates a file in place may add to it."""
    updates_in_place = not success.inputs.files.keys().isdisjoint(success.inputs.written)
    return not updates_in_place and all(load.is_overwrite for load in success.table_loads)
