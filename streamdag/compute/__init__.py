"""Operators on batches: sort, join, aggregation, merge and SQL."""
