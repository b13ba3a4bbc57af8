"""Writing resources to destinations."""
