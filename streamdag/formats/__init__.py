"""File formats, where files are found, and staged writes."""
