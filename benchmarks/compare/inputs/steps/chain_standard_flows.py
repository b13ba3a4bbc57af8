from dataflows import Flow
from datapackage_pipelines.lib import dump_to_path, filter, load, set_types, sort, update_package
from datapackage_pipelines.utilities.flow_utils import spew_flow
from datapackage_pipelines.wrapper import ingest

with ingest() as context:
    flow = Flow(
        load.flow(context.parameters),
        update_package.flow({"name": "south"}),
        set_types.flow({"types": {"id": {"type": "integer"}}}),
        filter.flow({"in": [{"region": "south"}]}),
        sort.flow({"sort-by": "{id}", "reverse": True}),
        dump_to_path.flow({"out-path": "out"}, context.stats),
    )
    spew_flow(flow, context)
