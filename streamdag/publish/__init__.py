"""Atomic publication: the journal, recovery, versions and rollback."""
