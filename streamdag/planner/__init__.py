"""The dependency graph, change detection and the physical plan."""
