"""The hooks through which the runtime and the spec reader provide dpp's API. They find it in the registry."""

from importlib import import_module

from streamdag.dpp import install
lazy from streamdag.dpp.flow import run_flow

__all__ = ["install", "preload_modules", "run_flow"]


def preload_modules() -> None:
    """Import the modules that most steps in dpp's style use, so that forked steps share them."""
    import_module("streamdag.dpp.wrapper")
