"""`datapackage_pipelines.utilities`."""
