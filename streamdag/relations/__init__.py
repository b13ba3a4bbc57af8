"""Data packages as Python objects, and graphs of lazy relations over their tables."""
