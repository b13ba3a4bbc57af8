"""Immutable records that the other packages exchange."""
