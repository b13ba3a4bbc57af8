"""Tracking what user code and `exec` programs read, so that it is an input of the step without being declared."""
