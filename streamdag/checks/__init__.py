"""Checks on a run's staged tables.

A check is a module with a function `check(new, old, *, parameters…)`, whose `new` and `old` are `Tables`. It fails by
raising `CheckFailed` or `AssertionError`, or by returning False. The registry finds those in `builtin` and in plugins.
"""
