"""The definitions of the `dc_framework_*` tables. Lists and mappings are stored as JSON text."""

from typing import TYPE_CHECKING, Any

from streamdag.registry import import_extra

if TYPE_CHECKING:
    import sqlalchemy as sa
else:
    sa = import_extra("sqlalchemy", "sql", "Metadata in a database")

TABLES = sa.MetaData()
_NAME_TYPE = sa.String(255)


def _build_columns(column_type: Any, *names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, **options) for name in names]


def _build_table(entity: str, *columns: sa.Column[Any]) -> sa.Table:
    return sa.Table(
        f"dc_framework_{entity}s", TABLES, sa.Column(f"{entity}_id", _NAME_TYPE, primary_key=True), *columns
    )


def _build_status_columns() -> list[sa.Column[Any]]:
    return [
        sa.Column("is_active", sa.Boolean, server_default=sa.true()),
        sa.Column("deleted_at", sa.DateTime(timezone=True)),
    ]


CONNECTIONS = _build_table(
    "connection",
    sa.Column("workspace_id", _NAME_TYPE, nullable=False, index=True),
    *_build_columns(_NAME_TYPE, "name", "connection_type", "format", "catalog", "database"),
    *_build_columns(sa.Text, "configure", "secrets_ref"),
    *_build_status_columns(),
)
DATAFLOWS = _build_table(
    "dataflow",
    sa.Column("workspace_id", _NAME_TYPE, nullable=False, index=True),
    *_build_columns(_NAME_TYPE, "name", "stage", "processing_mode"),
    *_build_columns(sa.Integer, "group_number", "execution_order"),
    *_build_columns(_NAME_TYPE, "source_connection_id", "source_schema", "source_table"),
    *_build_columns(sa.Text, "source_query", "source_watermark_columns", "source_configure"),
    *_build_columns(
        _NAME_TYPE, "destination_connection_id", "destination_schema", "destination_table", "destination_load_type"
    ),
    *_build_columns(
        sa.Text, "destination_merge_keys", "destination_configure", "description", "transform", "configure"
    ),
    *_build_status_columns(),
)
SCHEMA_HINTS = _build_table(
    "schema_hint",
    sa.Column("connection_id", _NAME_TYPE, nullable=False, index=True),
    *_build_columns(_NAME_TYPE, "dataflow_id", "schema_name", "table_name", "column_name", "data_type", "format"),
    *_build_columns(sa.Integer, "precision", "scale"),
    *_build_status_columns(),
)
WATERMARKS = _build_table(
    "watermark",
    sa.Column("dataflow_id", _NAME_TYPE, nullable=False, unique=True),
    *_build_columns(sa.Text, "current_value", "previous_value"),
    *_build_columns(_NAME_TYPE, "job_id", "dataflow_run_id"),
    sa.Column("updated_at", sa.DateTime(timezone=True)),
)
