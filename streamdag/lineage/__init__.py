"""The lineage of pipelines and of columns."""
