"""A batch of a watermarked source, with the status of each row."""

from typing import NamedTuple

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.sdk.watermarks.positions import Positions


class ClassifiedBatch(NamedTuple):
    """A row that is neither new nor loaded must not be sent.

    It is a copy of a row of another file, a late row that is skipped, or a row that a later step has rejected.
    """

    batch: Batch
    normalized_batch: Batch  # the form that is digested
    positions: Positions
    is_new: pl.Series  # this run must load it
    is_loaded: pl.Series  # an earlier run loaded it
