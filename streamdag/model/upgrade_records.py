"""The records of output that was rewritten only because streamdag was upgraded."""

from collections.abc import Mapping

from streamdag.model.record import frozen_record


@frozen_record
class FileSnapshot:
    digest: str | None
    package_version: str | None = None  # of a descriptor or a zip, as a `datapackage:` dependency compares it


@frozen_record
class TargetSnapshot:
    """A run's targets just before it publishes."""

    files: Mapping[str, FileSnapshot]
    commits: Mapping[str, tuple[str, ...]]  # the file names in each lake table's log directory


@frozen_record
class FileRewrite:
    earlier_digests: tuple[str | None, ...]
    digest: str | None  # the record is valid only while the file has this digest
    package_version: str | None


@frozen_record
class LakeRewrite:
    added_commits: tuple[str, ...]
    listing_digest: str  # the record is valid only while the log directory has this listing
