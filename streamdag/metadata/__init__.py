"""Providers of connections, dataflows, schema hints and watermarks. Each name is imported on first use."""

lazy from streamdag.metadata.api_client import APIClient
lazy from streamdag.metadata.base import BaseMetadataProvider
lazy from streamdag.metadata.database_provider import DatabaseProvider
lazy from streamdag.metadata.file_provider import FileProvider
lazy from streamdag.metadata.models import Connection, DataFlow, SchemaHint
lazy from streamdag.metadata.records import MetadataError, Record, WatermarkError

__all__ = [
    "APIClient",
    "BaseMetadataProvider",
    "Connection",
    "DataFlow",
    "DatabaseProvider",
    "FileProvider",
    "MetadataError",
    "Record",
    "SchemaHint",
    "WatermarkError",
]
