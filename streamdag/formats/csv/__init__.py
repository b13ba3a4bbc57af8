"""CSV dialect detection and parsing."""
