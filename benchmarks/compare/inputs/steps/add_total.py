from decimal import Decimal

from datapackage_pipelines.wrapper import process


def modify_datapackage(datapackage, parameters, stats):
    fields = datapackage["resources"][0]["schema"]["fields"]
    fields += [{"name": "total", "type": "number"}, {"name": "weekday", "type": "string"}]
    stats["rows"] = 0
    return datapackage


def process_row(row, row_index, resource, resource_index, parameters, stats):
    stats["rows"] += 1
    row["total"] = row["units"] * row["price"] * Decimal(parameters["rate"])
    row["weekday"] = row["day"] and row["day"].strftime("%A")
    return row


process(modify_datapackage=modify_datapackage, process_row=process_row)
