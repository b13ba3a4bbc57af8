"""Batches and columns, field types, casting and type inference."""
