"""Validation of a file that a dump copies unchanged, and publishes with a schema."""

from streamdag.columnar.batch import bind_batches
from streamdag.columnar.field import parse_schema_fields
from streamdag.formats.datapackage.resource_reader import ResourceReader
from streamdag.model.descriptor import STREAMED_FROM, Descriptor
from streamdag.sdk.context import StepContext
from streamdag.storage.addresses import get_file_name
from streamdag.storage.resolver import LocalFile
from streamdag.validation.constraints import ConstraintChecker
from streamdag.validation.key_sets import KeySets


def check_copied_file(context: StepContext, resource: Descriptor, file: LocalFile, key_sets: KeySets) -> None:
    """Read `file` as a consumer of the package would, check its cells, and spill its keys for the sink."""
    reader = ResourceReader(resource, context.sources, context.batch_bytes, context.create_spool, None)
    file_name = get_file_name(resource["path"])
    batches = reader.read_files([(file, file_name if file_name.suffix else get_file_name(resource[STREAMED_FROM]))])
    check_constraints = ConstraintChecker(parse_schema_fields(resource["schema"]).values())
    for batch in bind_batches(batches, resource):
        key_sets.spill_batch(check_constraints(batch))
