"""The custom step of the `rows` workload: it reads one field and adds one."""

from datapackage_pipelines.wrapper import process


def modify_datapackage(datapackage, parameters, stats):
    datapackage["resources"][0]["schema"]["fields"].append({"name": "mode", "type": "string"})
    return datapackage


def process_row(row, *_):
    row["mode"] = row["l_shipmode"].lower()
    return row


process(modify_datapackage, process_row)
