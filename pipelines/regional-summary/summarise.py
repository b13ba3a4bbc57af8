"""Revenue by region, from one data package to another. Run it in this directory: python summarise.py"""

import streamdag as ma
from streamdag import DataPackage

# Each foreign key of the package becomes a constraint edge.
package = DataPackage.from_descriptor("sales/datapackage.json")
dag = package.to_relation_dag()

customers = dag.ref("customers")
orders = dag.ref("orders")
summary = (
    customers.join(orders, on=["customer_id"], how="left")
    .group_by(ma.col("region"))
    .agg(
        ma.col("order_total").sum().alias("total_revenue"),
        ma.col("customer_id").n_unique().alias("unique_customers"),
    )
)
dag.add("regional_summary", summary)

result = dag.collect("regional_summary")
print(result.collect())

output_package = dag.to_package()
output_package.write("output/datapackage.json")
