from typing import Unpack

from streamdag import OutPath, Package, processor
from streamdag.sdk import DirectoryOutput, dump_package

from ..dump_to_path import DumpOptions, get_traits


@processor(traits=get_traits)
def to_path(package: Package, *, out_path: OutPath = ".", **options: Unpack[DumpOptions]) -> None:
    """`dump_to_path` with dpp's legacy behaviour.

    In CSV and JSON, text that no step has cast is written as it was read. A cast datetime has a space for its `T`. Rows
    are output unchanged. `pretty-descriptor` and `handle-non-tabular` are false by default.

    out_path: The output directory
    """
    dump_package(package, DirectoryOutput(package.context, out_path), options, is_legacy=True)
