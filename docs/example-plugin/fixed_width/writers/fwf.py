from streamdag.formats import writing


class Writer(writing.Writer):
    format, mediatype = "fwf", "text/plain"

    def start(self, file):
        super().start(file)
        self._write([self.headers])

    def write(self, batch):
        self._write(zip(*(self.text(batch, field).fill_null("") for field in self.fields), strict=True))

    def _write(self, rows):
        self.file.write("".join("".join(cell.ljust(10) for cell in row) + "\n" for row in rows).encode())
