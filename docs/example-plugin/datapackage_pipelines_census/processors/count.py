from datapackage_pipelines.wrapper import process


def count(row, index, resource, resource_index, parameters, stats):
    stats["people"] = stats.get("people", 0) + int(row["people"])
    return row


process(process_row=count)
