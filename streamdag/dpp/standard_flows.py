"""A standard processor as a link of a dataflows Flow: the `flow` of each module in `datapackage_pipelines.lib`."""

import copy
from collections import deque
from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import dataflows  # type: ignore[import-untyped]
import datapackage  # type: ignore[import-untyped]
from dataflows.base.datastream_processor import LazyIterator  # type: ignore[import-untyped]

from streamdag.columnar.batch import number_batches
from streamdag.columnar.rows import iterate_rows
from streamdag.dpp.row_streams import RowStreamReader, select_streamed_rows
from streamdag.dpp.standalone import create_standalone_task, log_notice, publish_files, validate_parameters
from streamdag.model.descriptor import STREAMING, normalize_descriptor
from streamdag.model.frozen_mappings import thaw_mappings
from streamdag.runtime.step_runtime import StepRuntime
from streamdag.runtime.stream_reader import StreamReader
from streamdag.sdk.context import StepContext
from streamdag.sdk.decorators import find_processor
from streamdag.sdk.package import Package


def build_flow(module_name: str, parameters: Mapping[str, Any]) -> Any:
    module = import_module(module_name)
    parameters = thaw_mappings(frozendict(parameters))  # a copy
    arguments, unknown_keys = validate_parameters(Path(str(module.__file__)), parameters)
    if unknown_keys and "from" in parameters:
        # A project calls `load.flow` to pass Python objects, such as `custom_parsers`, that only dataflows can use.
        return dataflows.Flow(dataflows.load(parameters.pop("from"), **parameters))
    return dataflows.Flow(_ProcessorLink(find_processor(vars(module)), arguments))


class _ProcessorLink(dataflows.DataStreamProcessor):  # type: ignore[misc]
    def __init__(self, function: Any, arguments: dict[str, Any]) -> None:
        super().__init__()
        self._function = function
        self._arguments = arguments

    def _process(self) -> Any:
        upstream = self.source._process()
        context = StepContext.current or StepRuntime(create_standalone_task(), None, None, log_notice).context
        context.increments.is_observing = False  # the link buffers rows, as code that collects them does
        descriptor = {"resources": [], **copy.deepcopy(upstream.dp.descriptor)}
        # In a flow, every resource has a row iterator, and those that other links add are not marked as streamed.
        has_rows = [resource.setdefault(STREAMING, "schema" in resource) for resource in descriptor["resources"]]
        contents = select_streamed_rows(upstream.res_iter, has_rows)
        frame_reader = RowStreamReader(descriptor, contents, context.batch_bytes, {})
        stream_reader = StreamReader(frame_reader, context.run_directory)
        package = Package(context, (descriptor, stream_reader.list_resources()))
        self._function(package, **self._arguments)
        for resource in package.resources:
            resource.descriptor.setdefault(STREAMING, False)
        normalize_descriptor(package.sync_descriptor())
        self.datapackage = datapackage.Package(package.descriptor)
        resources = LazyIterator(lambda: self._iterate_resources(package, stream_reader))
        return dataflows.DataStream(self.datapackage, resources, [*upstream.stats, self.stats])

    def _iterate_resources(self, package: Package, stream_reader: StreamReader) -> Iterator[Any]:
        contents = package.list_contents()
        for resource, flow_resource in zip(package.resources, self.datapackage.resources, strict=True):
            batches = number_batches(next(contents) if resource.descriptor[STREAMING] else (), resource.name)
            yield dataflows.ResourceWrapper(flow_resource, (row.inner for row in iterate_rows(batches, typed=False)))
            deque(batches, maxlen=0)  # a dump needs the rows that the next link leaves unread
        stream_reader.read_trailer()
        package.run_end_actions()
        self.stats.update(package.stats)
        if package.context is not StepContext.current:
            publish_files(package.context.outputs.moves, package.context.outputs.loads)
