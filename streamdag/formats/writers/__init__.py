"""One module for each output format. Each has a class `Writer`, which extends `formats.writing.Writer`."""
