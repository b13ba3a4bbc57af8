"""`streamdag validate`."""

import click

from streamdag.cli.output import exit_without_finalization, print_json, print_text
from streamdag.errors import DataError, StreamdagError
from streamdag.model.descriptor import to_json_compatible
from streamdag.model.options import parse_memory_size
lazy from streamdag.executor.preload import import_pyarrow_without_numpy
lazy from streamdag.formats.datapackage.stored_package import StoredPackage
lazy from streamdag.sdk.workspace import TemporaryWorkspace
lazy from streamdag.validation.package_validator import create_stored_target, validate_resources
lazy from streamdag.validation.report import DAGValidationResult, ValidationIssue, ValidationResult


@click.command("validate", epilog="Example: streamdag validate out/datapackage.json")
@click.argument("address", metavar="[PACKAGE]", default=".", type=click.Path(readable=False))
@click.option("--quick", is_flag=True, help="Stop at the first table or key that fails.")
@click.option("--memory", default="1GB", show_default=True, help="The memory limit.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def validate_package(address: str, quick: bool, memory: str, as_json: bool) -> None:
    """Validate any data package: every row against its schema, and then the keys.

    PACKAGE is the path or URL of a datapackage.json, its directory or its zip file.
    """
    memory_bytes = parse_memory_size(memory)
    import_pyarrow_without_numpy()
    with TemporaryWorkspace() as workspace:
        try:
            package = StoredPackage(address, workspace.sources, lenient=True)
            targets = [
                create_stored_target(package, resource, workspace.create_spool) for resource in package.resources
            ]
            if not targets:
                raise DataError(f"{package.name} has no resources.", code="invalid-descriptor")
            result = validate_resources(targets, workspace.path, memory_bytes, quick=quick)
        except StreamdagError as error:
            if not as_json:
                raise
            issue = ValidationIssue(None, "descriptor", str(error))
            result = DAGValidationResult(False, {"": ValidationResult([issue])}, [])
    if as_json:
        print_json(to_json_compatible(result.to_dict()))
    else:
        print_text(str(result))
    exit_without_finalization(0 if result.passes else 1)
