from datapackage_pipelines.wrapper import ingest, spew


def label(resources):
    labels = {row["code"]: row["label"] for row in next(resources)}
    yield (dict(row, region=labels.get(row["region"])) for row in next(resources))


_, datapackage, resources = ingest()
del datapackage["resources"][0]
spew(datapackage, label(resources))
