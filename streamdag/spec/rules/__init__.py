"""Safety rules on a pipeline's steps."""
