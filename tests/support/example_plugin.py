"""Registers docs/example-plugin in the test's own process, without installing it."""

import sys
from contextlib import contextmanager
from unittest.mock import patch

from streamdag import registry
from support.project import REPOSITORY


@contextmanager
def register_example_plugin():
    with (
        patch.object(sys, "path", [*sys.path, str(REPOSITORY / "docs/example-plugin")]),
        patch.object(registry, "list_plugins", lambda: {"fixed": "fixed_width"}),
    ):
        yield


def list_contract_extensions(extension_type):
    """Return the names of the built-in extensions of `extension_type`, and of those of the example plugin."""
    with register_example_plugin():
        return [name for name, _ in registry.list_extensions(extension_type)]
