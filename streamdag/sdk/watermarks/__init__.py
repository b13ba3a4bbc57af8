"""Selection of the rows that no earlier run has loaded."""
