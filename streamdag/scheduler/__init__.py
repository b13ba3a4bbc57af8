"""The service that runs pipelines on their schedules."""
