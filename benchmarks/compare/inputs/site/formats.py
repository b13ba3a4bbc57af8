import csv

from datapackage_pipelines.lib.dump.file_formats import CSVFormat


class Piped(CSVFormat):
    def prepare_resource(self, resource):
        super().prepare_resource(resource)
        resource["path"] = resource["path"].replace(".csv", ".psv")
        resource["dialect"]["delimiter"] = "|"

    def initialize_file(self, file, headers):
        writer = csv.DictWriter(file, headers, delimiter="|")
        writer.writeheader()
        return writer
