"""`datapackage_pipelines.utilities.flow_utils`: a dataflows Flow as the body of a step."""

from collections import ChainMap
from collections.abc import Callable, Iterator
from typing import Any

from streamdag.dpp.flow_dumps import guard_flow_dumps, open_staged_stream
from streamdag.dpp.row_streams import select_streamed_rows
from streamdag.dpp.wrapper import ProcessorContext
from streamdag.model.descriptor import STREAMING
from streamdag.model.frozen_mappings import thaw_mappings
from streamdag.registry import import_extra


class MergeableStats(ChainMap[str, Any]):
    """A live view of the stats of a flow's links, and of the step's own, which take precedence."""

    def __init__(self, ds_stats: Any, ctx_stats: Any) -> None:
        super().__init__({} if ctx_stats is None else ctx_stats, *reversed(ds_stats or []))


def spew_flow(flow: Any, ctx: ProcessorContext) -> None:
    """Replace the package, the resources and the stats of `ctx` with the output of `flow`."""
    dataflows = import_extra("dataflows", "dataflows", "A flow")
    package = thaw_mappings(ctx.datapackage)
    streams = iter(ctx.resource_iterator)
    guard_flow_dumps()
    # dataflows needs rows for every resource, and dpp provides them only for streamed ones.
    input_has_rows = [resource.setdefault(STREAMING, False) for resource in package["resources"]]
    rows = (next(streams) if has_rows else iter(()) for has_rows in input_has_rows)
    properties = {key: value for key, value in package.items() if key != "resources"}
    input_links = (dataflows.update_package(**properties), dataflows.load((package, rows), strip=False))
    result = open_staged_stream(dataflows.Flow(*input_links, flow))
    ctx.datapackage = result.dp.descriptor
    output_has_rows = [resource.setdefault(STREAMING, True) for resource in ctx.datapackage.get("resources", [])]
    ctx.resource_iterator = select_streamed_rows(result.res_iter, output_has_rows)
    ctx.stats = MergeableStats(result.stats, ctx.stats)


def load_lazy_json(resources: Any) -> Callable[[Any], Iterator[dict[str, Any]]]:
    """Return a link of a flow that converts each row to a dict."""
    return lambda rows: (getattr(row, "inner", row) for row in rows)
