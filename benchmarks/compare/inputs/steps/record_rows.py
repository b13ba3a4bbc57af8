"""Writes down the rows as code sees them. Extended JSON shows the type of each value."""

from datapackage_pipelines.utilities.extended_json import json
from datapackage_pipelines.wrapper import ingest, spew


def record(resource):
    with open(f"out/{resource.spec['name']}.jsonl", "w") as file:
        for row in resource:
            print(json.dumps(dict(row), sort_keys=True), file=file)
            yield row


_, datapackage, resources = ingest()
spew(datapackage, map(record, resources))
