from dataflows import Flow, add_field, update_resource


def flow(parameters, datapackage, resources, stats):
    def discount(row):
        row["discounted"] = row["price"] * (100 - parameters["percent"]) / 100

    def sold(rows):
        yield from (row for row in rows if row["units"] > 0)

    return Flow(add_field("discounted", "number"), discount, sold, update_resource(-1, path="sold.csv"))
