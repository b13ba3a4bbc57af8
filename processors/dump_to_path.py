from typing import Literal, TypedDict, Unpack

from streamdag import OutPath, Package, StepTraits, processor
from streamdag.sdk import DirectoryOutput, dump_package


class Counters(TypedDict, total=False):
    datapackage_rowcount: str | None
    datapackage_bytes: str | None
    datapackage_hash: str | None
    resource_rowcount: str | None
    resource_bytes: str | None
    resource_hash: str | None


class DumpOptions(TypedDict, total=False):
    """
    format: `csv` (the default), `json`, `jsonl`, `parquet` or `xlsx`
    compression: For `parquet`: the codec, by default `zstd`
    force_format: If false, each resource's format is that of its `path`. A resource in an unknown format is omitted
    pretty_descriptor: If false, `datapackage.json` is one line
    use_titles: Uses each field's `title` as its column header
    temporal_format_property: A property of fields, such as `outputFormat`, with the output pattern of dates
    add_filehash_to_path: Puts each file in a directory named by its MD5: `data/HASH/sales.csv`
    handle_non_tabular: If false, the files of resources with no rows are not copied
    counters: The property of each counter, such as `stats.rows`, or null to omit it. The keys are `resource-rowcount`,
        `resource-bytes`, `resource-hash`, and the same with `datapackage-`
    file_formatters: Maps a format's name to `module.Class`, a [dpp file formatter](writing-processors.md#dumpers)
    """

    format: str
    compression: Literal["snappy", "zstd", "gzip", "lz4", "brotli", "none"]
    force_format: bool
    pretty_descriptor: bool
    use_titles: bool
    temporal_format_property: str
    add_filehash_to_path: bool
    handle_non_tabular: bool
    counters: Counters
    file_formatters: dict[str, str]


def get_traits(file_formatters: dict[str, str] | None) -> StepTraits:
    return StepTraits(runs_user_code=bool(file_formatters))


@processor(traits=get_traits)
def dump_to_path(package: Package, *, out_path: OutPath = ".", **options: Unpack[DumpOptions]) -> None:
    """Cast and validate every row, and write the package to a directory if the whole run succeeds.

    A row with a value under a key that the schema lacks is an error. So is overwriting a raw file that the pipeline
    reads.

    out_path: The output directory
    """
    dump_package(package, DirectoryOutput(package.context, out_path), options)
