"""Parquet decoding."""
