from itertools import islice

from datapackage_pipelines.lib.dump.to_path import PathDumper


class FirstRowsDumper(PathDumper):
    def rows_processor(self, resource, *arguments):
        yield from super().rows_processor(islice(resource, 3), *arguments)
        for _ in resource:
            pass


FirstRowsDumper()()
