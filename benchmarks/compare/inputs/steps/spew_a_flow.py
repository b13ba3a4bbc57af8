from dataflows import Flow, select_fields, set_type
from datapackage_pipelines.utilities.flow_utils import spew_flow
from datapackage_pipelines.wrapper import ingest

with ingest() as context:
    spew_flow(Flow(select_fields(["price", "customer"]), set_type("price", type="number")), context)
