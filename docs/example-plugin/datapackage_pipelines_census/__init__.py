"""A plugin of dpp's kind: it makes a pipeline for each year in a census.source-spec.yaml."""

from datapackage_pipelines.generators import SCHEDULE_YEARLY, GeneratorBase, slugify, steps


class Generator(GeneratorBase):
    @classmethod
    def get_schema(cls):
        return {"required": ["title", "years"], "properties": {"years": {"type": "array"}}}

    @classmethod
    def generate_pipeline(cls, source, base):
        for year in source["years"]:
            name = slugify(f"{source['title']} {year}", to_lower=True)
            pipeline = steps(("load", {"from": f"{year}.csv"}), "census.count", ("dump_to_path", {"out-path": name}))
            yield f"{base}/{name}", {"pipeline": pipeline, "schedule": {"crontab": SCHEDULE_YEARLY}}
