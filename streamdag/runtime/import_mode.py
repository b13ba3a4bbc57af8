"""Python's global lazy import mode, which streamdag's own processes apply only to user code.

A process that forks must really import the data libraries first, and an audit hook cannot resolve a lazy import.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from streamdag.process.user_paths import is_user_path


@contextmanager
def apply_requested_import_mode() -> Iterator[None]:
    """Make user code's imports lazy inside the block, if `-X lazy_imports` or the step's environment asks for that."""
    if "all" in (sys._xoptions.get("lazy_imports"), os.environ.get("PYTHON_LAZY_IMPORTS")):
        sys.set_lazy_imports_filter(_allows_lazy_imports)
        sys.set_lazy_imports("all")
    try:
        yield
    finally:
        sys.set_lazy_imports("normal")
        sys.set_lazy_imports_filter(None)


def _allows_lazy_imports(importer: str | None, *_: object) -> bool:
    """Installed libraries import eagerly, as some fail otherwise, such as pandas. The standard library does not."""
    if importer is None or importer == "__main__" or importer.partition(".")[0] in sys.stdlib_module_names:
        return True
    path = getattr(sys.modules.get(importer), "__file__", None)
    return path is not None and is_user_path(path)
