from datapackage_pipelines.lib.load_resource import ResourceLoader


class NewestLoader(ResourceLoader):
    def process_datapackage(self, package):
        for name in sorted(package.resource_names)[:-1]:
            package.remove_resource(name)
        return package


NewestLoader()()
