"""`datapackage_pipelines.lib.dump`."""
