from typing import Unpack

from streamdag import OutFile, Package, processor
from streamdag.sdk import ZipOutput, dump_package

from ..dump_to_path import DumpOptions
from ..dump_to_zip import get_traits


@processor(traits=get_traits)
def to_zip(package: Package, *, out_file: OutFile, **options: Unpack[DumpOptions]) -> None:
    """`dump_to_zip`, with the legacy behaviour of `dump.to_path`.

    out_file: The zip's path
    """
    dump_package(package, ZipOutput(package.context, out_file), options, is_legacy=True)
