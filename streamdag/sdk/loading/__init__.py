"""Adding the rows of sources and of stored packages to a package."""
