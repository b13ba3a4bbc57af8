"""A writer that delegates to a dpp file formatter, which writes one row at a time."""

from importlib import import_module
from typing import Any

from streamdag.columnar.batch import Batch
from streamdag.errors import SpecError
from streamdag.formats.writing import Writer, WriterSettings
from streamdag.model.descriptor import Descriptor
from streamdag.storage.staging import StagedFile


def create_formatter_writer(formatter_class: Any) -> type[Writer]:
    """Return the writer class for `formatter_class`, which is a class or its name as `module.Class`."""
    if isinstance(formatter_class, str):
        module, _, name = formatter_class.rpartition(".")
        if not module or not hasattr(import_module(module), name):
            message = f"A file formatter must be the name of a class, as `module.Class`; got {formatter_class!r}."
            raise SpecError(message, code="invalid-parameter")
        formatter_class = getattr(import_module(module), name)

    class FormatterWriter(Writer):
        format = mediatype = ""  # the formatter sets the resource's format and path

        def __init__(self, resource: Descriptor, settings: WriterSettings) -> None:
            super().__init__(resource, settings)
            del resource["format"]
            self.formatter = formatter_class()
            self.formatter.prepare_resource(resource)

        def start(self, file: StagedFile) -> None:
            super().start(file)
            self._text_file = open(self.create_temporary_path(), "w+", encoding="utf-8", newline="")  # noqa: SIM115
            self._handle = self.formatter.initialize_file(self._text_file, [field.name for field in self.fields])

        def write(self, batch: Batch) -> None:
            # A column of uncast text has the type `string` here, so that no serializer of another type gets it.
            descriptors = {field["name"]: field for field in self.resource["schema"]["fields"]}
            fields = {field.name: {**descriptors.get(field.name, {}), "type": field.type} for field in self.fields}
            for cells in zip(*(batch.columns[field.name].to_python() for field in self.fields), strict=True):
                self.formatter.write_row(self._handle, dict(zip(batch.fields, cells, strict=True)), fields)

        def finish(self) -> None:
            self.formatter.finalize_file(self._handle)
            self._text_file.close()
            self.file.copy_from(self._text_file.name)

    return FormatterWriter
