"""Child processes: fork, supervision, the request/reply channel and locks."""
