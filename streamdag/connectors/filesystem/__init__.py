"""Files as sources and destinations."""
