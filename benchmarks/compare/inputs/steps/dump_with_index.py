from pathlib import Path

from datapackage_pipelines.lib.dump.to_path import PathDumper


class IndexedDumper(PathDumper):
    def prepare_datapackage(self, datapackage, params):
        for resource in datapackage["resources"]:
            resource["path"] = f"v1/{resource['path']}"
        return super().prepare_datapackage(datapackage, params)

    def handle_datapackage(self, datapackage, parameters, stats):
        super().handle_datapackage(datapackage, parameters, stats)
        lines = ["{path} {count_of_rows} {bytes} {hash}\n".format(**it) for it in datapackage["resources"]]
        Path(self.out_path, "index.txt").write_text("".join(lines))


IndexedDumper()()
