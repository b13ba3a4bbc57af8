"""Validation of configuration values."""
