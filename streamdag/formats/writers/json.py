"""JSON as dpp writes it: one line, with an array of objects."""

from streamdag.columnar.batch import Batch
from streamdag.formats.json import serialization
from streamdag.formats.writers import jsonl
from streamdag.storage.staging import StagedFile


class Writer(jsonl.Writer):
    format = "json"
    mediatype = "application/json"
    like_dpp = True

    def start(self, file: StagedFile) -> None:
        super().start(file)
        self._separator = b""
        file.write(b"[")

    def write(self, batch: Batch) -> None:
        if len(batch):
            self.file.write(self._separator)
            self.file.write(serialization.encode_terminated(self._serialize_rows(batch), ",")[:-1])
            self._separator = b","

    def finish(self) -> None:
        self.file.write(b"]")
        super().finish()
