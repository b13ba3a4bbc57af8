"""Inference of field types."""
