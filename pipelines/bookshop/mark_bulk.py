from streamdag import Package, col, processor


@processor
def mark_bulk(package: Package, *, copies: int = 10) -> None:
    """Add the field `bulk`, which is true for a sale of at least `copies` copies."""
    sales = package["sales"]
    sales.add_field("bulk", "boolean")
    sales.map_batches(lambda batch: batch.with_columns(bulk=col("copies") >= copies))
