"""Running pipelines on Celery workers."""
