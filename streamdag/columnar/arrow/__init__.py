"""Conversion between batches and Arrow."""
