from datapackage_pipelines.generators import SCHEDULE_DAILY, GeneratorBase, slugify, steps


class Generator(GeneratorBase):
    @classmethod
    def get_schema(cls):
        return {"type": "object", "required": ["title", "source", "regions"]}

    @classmethod
    def generate_pipeline(cls, source, base):
        for region in source["regions"]:
            name = slugify(f"{source['title']} {region}").lower()
            pipeline = steps(
                ("load", {"from": source["source"]}),
                ("filter", {"in": [{"region": region}]}),
                "shop.initials",
                ("dump_to_path", {"out-path": f"out/{name}"}),
            )
            yield f"{base}/{name}", {"pipeline": pipeline, "schedule": {"crontab": SCHEDULE_DAILY}}
