"""Never reads its input, mixes types in a column, leaves keys out, and yields one dict again and again."""

from datetime import datetime
from decimal import Decimal

from datapackage_pipelines.generators import slugify
from datapackage_pipelines.utilities.resources import PROP_STREAMING
from datapackage_pipelines.wrapper import ingest, spew

TYPES = {"page": "integer", "slug": "string", "score": "number", "seen": "datetime", "links": "array"}
PAGES = {"Crème brûlée!": 1, "Straße & Söhne": 2.5, "Привет, мир": Decimal("-0.10"), "50% off_sale": 0.1}


def pages():
    row = {}
    for page, (title, score) in enumerate(PAGES.items(), 1):
        row.update(page=page, slug=slugify(title, to_lower=True, separator="_"), score=score)
        yield row
        row.update(seen=datetime(2020, 1, page, 10, 20, 30), links=[title, {"n": page}])


_, datapackage, _ = ingest()
schema = {"fields": [{"name": name, "type": kind} for name, kind in TYPES.items()]}
datapackage["resources"].append({"name": "pages", "path": "data/pages.csv", "schema": schema, PROP_STREAMING: True})
spew(datapackage, [pages()])
