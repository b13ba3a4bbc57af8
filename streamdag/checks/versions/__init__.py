"""Reading and comparing the versions of a pipeline's output."""
