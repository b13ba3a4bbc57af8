"""`make` for tables.

The names here are imported on first use, so that listing pipelines loads no data library.
"""

lazy from polars import col, lit

lazy from streamdag.api import Outcome, Outcomes, RunFailed, run
lazy from streamdag.checks.tables import Tables
lazy from streamdag.columnar.batch import Batch
lazy from streamdag.columnar.field import Field
lazy from streamdag.columnar.rows import Row
lazy from streamdag.errors import CheckFailed, StreamdagError
lazy from streamdag.lineage.entry_points import column_lineage, pipeline_graph, pipelines
lazy from streamdag.model.descriptor import Descriptor, FieldProperties
lazy from streamdag.model.parameter_types import Address, OutFile, OutPath, Selector
lazy from streamdag.model.row_limits import Limit, Share
lazy from streamdag.model.traits import (
    DatasetRead,
    Execution,
    FileWrite,
    RowGrouping,
    SourceTraits,
    StepTraits,
    TableWrite,
    TypeDeclarations,
    WriteMode,
    to_field_patterns,
    to_name_list,
)
lazy from streamdag.relations.dag import DataPackage, RelationDAG
lazy from streamdag.relations.models import DataResource, TableDialect
lazy from streamdag.relations.relation import Relation, RelationDAGRequired, relation
lazy from streamdag.relations.resources import MissingResourceSchema
lazy from streamdag.relations.validation import validate_match
lazy from streamdag.sdk.decorators import processor, spills
lazy from streamdag.sdk.package import Package
lazy from streamdag.sdk.resource import Resource
lazy from streamdag.validation.report import DAGValidationResult, FKViolation, ValidationResult

__version__ = "0.2.0"
__all__ = [
    "Address",
    "Batch",
    "CheckFailed",
    "DAGValidationResult",
    "DataPackage",
    "DataResource",
    "DatasetRead",
    "Descriptor",
    "Execution",
    "FKViolation",
    "Field",
    "FieldProperties",
    "FileWrite",
    "Limit",
    "MissingResourceSchema",
    "OutFile",
    "OutPath",
    "Outcome",
    "Outcomes",
    "Package",
    "Relation",
    "RelationDAG",
    "RelationDAGRequired",
    "Resource",
    "Row",
    "RowGrouping",
    "RunFailed",
    "Selector",
    "Share",
    "SourceTraits",
    "StepTraits",
    "StreamdagError",
    "TableDialect",
    "TableWrite",
    "Tables",
    "TypeDeclarations",
    "ValidationResult",
    "WriteMode",
    "col",
    "column_lineage",
    "lit",
    "pipeline_graph",
    "pipelines",
    "processor",
    "relation",
    "run",
    "spills",
    "to_field_patterns",
    "to_name_list",
    "validate_match",
]
