"""`datapackage_pipelines.cli`."""

from streamdag.cli import main as cli

__all__ = ["cli"]
