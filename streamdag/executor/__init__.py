"""Running physical plans: pools, attempts, the step cache and event subscribers."""
