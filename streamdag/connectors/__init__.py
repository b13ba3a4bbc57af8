"""The Source and Destination contracts, and their built-in implementations."""
