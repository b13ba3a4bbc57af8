"""The annotations that have a meaning in a processor's signature.

Each is a `type` statement, so that the signature reader can take its name from the object.
"""

from collections.abc import Sequence
from typing import Literal

type Address = str  # a dataset that the step reads
type OutPath = str  # a directory that the step writes a package to
type OutFile = str  # a file or a database that the step writes
type Duration = float  # a spec has `90s` or `2h`, and the processor receives seconds
type Selector = str | Sequence[str] | int | None  # resources: a regular expression, names, an index, or all
type OnError = Literal["fail", "drop", "clear", "quarantine"]

PARAMETER_TYPES = (Address, OutPath, OutFile, Duration, Selector, OnError)
