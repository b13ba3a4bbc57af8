"""Takes cells for text, as they are straight after `load`."""

from datapackage_pipelines.wrapper import process


def process_row(row, *_):
    row["note"] = row["note"].title() or "none"
    row["price"] = row["price"].lstrip("-")
    row["units"] = int(row["units"]) * 2
    return row


process(process_row=process_row)
