"""The lossless fallback encoding, for Python values that have no Arrow representation."""

import io
import pickle
import sys
from collections import defaultdict
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from typing import Any

from streamdag.errors import DataError

_BASE_TYPES: tuple[type, ...] = (dict, list, tuple, set, frozenset, str, int, float, Decimal)
_SCALAR_TYPES = frozenset({str, int, float, bool, type(None), Decimal})


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Pickle an instance of a user's class as its base type, as the next process may be unable to import it."""
        value_type = type(value)
        is_defined_in_step = value_type.__module__ == "__main__" or "<locals>" in value_type.__qualname__
        if not is_defined_in_step and value_type is not defaultdict and _is_installed(value_type.__module__):
            return NotImplemented
        if isinstance(value, str):
            return str, (str.__str__(value),)
        for base in _BASE_TYPES:
            if isinstance(value, base):
                return base, (base(value),)
        if isinstance(value, Mapping):
            return dict, (dict(value),)
        if is_defined_in_step:
            raise pickle.PicklingError(f"{value_type.__name__} is defined in this step, so no other step could read it")
        return NotImplemented


@cache
def _is_installed(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module.partition(".")[0] in {"streamdag", *sys.stdlib_module_names} or "-packages/" in file


def dumps(value: Any) -> bytes:
    if type(value) in _SCALAR_TYPES:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    buffer = io.BytesIO()
    _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


def loads(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except ImportError as error:
        raise DataError(
            f"An earlier step sent an object from the module {error.name}, which this step cannot import. "
            "Convert it to built-in types in the earlier step.",
            code="unserializable-value",
        ) from None
