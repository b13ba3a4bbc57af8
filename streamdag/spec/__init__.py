"""Conversion of specs to the logical plan. This package imports no data library."""
