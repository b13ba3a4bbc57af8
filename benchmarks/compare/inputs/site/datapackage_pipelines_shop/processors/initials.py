from datapackage_pipelines.wrapper import process


def process_row(row, *_):
    row["customer"] = "".join(word[0] for word in row["customer"].split())
    return row


process(process_row=process_row)
