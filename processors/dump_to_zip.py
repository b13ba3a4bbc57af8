from typing import Unpack

from streamdag import FileWrite, OutFile, Package, StepTraits, processor
from streamdag.sdk import ZipOutput, dump_package

from .dump_to_path import DumpOptions


def get_traits(out_file: str, file_formatters: dict[str, str] | None) -> StepTraits:
    return StepTraits(datasets_written=[FileWrite(out_file)], runs_user_code=bool(file_formatters))


@processor(traits=get_traits)
def dump_to_zip(package: Package, *, out_file: OutFile, **options: Unpack[DumpOptions]) -> None:
    """Write the package to a zip, with the other parameters of `dump_to_path`. The same rows produce the same bytes.

    out_file: The zip's path
    """
    dump_package(package, ZipOutput(package.context, out_file), options)
