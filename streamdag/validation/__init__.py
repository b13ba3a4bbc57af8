"""Checks of constraints, of keys and of whole packages."""
