"""JSON parsing and serialization."""
