"""A watermarked load that appends narrow rows to a Delta table. Scale 1 is 10 million rows."""

import shutil
from functools import partial

import polars as pl
from commands import Command
from harness import STREAMDAG, Benchmark, create_python_command, write_spec

_ROWS_PER_SCALE = 10_000_000
_INCREMENT_ROWS = 1000
_CHUNK_ROWS = 1_000_000
# It trusts the order of the rows, and keeps no digest.
_PEER_SCRIPT = """
import os, polars as pl
highest = pl.scan_delta('peer').select(pl.max('id')).collect().item() if os.path.exists('peer') else -1
pl.scan_csv('in/*.csv').filter(pl.col('id') > highest).sink_delta('peer', mode='append')
"""


class _Source:
    def __init__(self, directory):
        self.row_count = 0
        self._directory = directory
        directory.mkdir()

    def append_rows(self, file_name, row_count):
        """Ten rows share each value of the watermark column."""
        end = self.row_count + row_count
        with open(self._directory / file_name, "ab") as file:
            for start in range(self.row_count, end, _CHUNK_ROWS):
                ids = pl.int_range(start, min(start + _CHUNK_ROWS, end))
                pl.select(id=ids, sequence=(ids + 5) // 10).write_csv(file, include_header=not file.tell())
        self.row_count = end


def create_benchmark(directory, scale, increment=None):
    """Without an `increment`, time the first load. Otherwise time the next, of rows in a `new-file` or `appended`."""
    source = _Source(directory / "in")
    source.append_rows("0.csv", int(_ROWS_PER_SCALE * scale))
    load = {"from": "in/*.csv", "name": "events", "watermark": "sequence"}
    dump = {"resource": "events", "path": "lake", "mode": "append"}
    write_spec(directory, events=[("load", load), ("dump_to_delta", dump)])
    command = Command([STREAMDAG, "run", "./events"], directory)
    peer_command = create_python_command(directory, _PEER_SCRIPT)

    def prepare_run():
        if increment:
            source.append_rows("0.csv" if increment == "appended" else f"{source.row_count}.csv", _INCREMENT_ROWS)
        else:
            for name in ("lake", "peer"):
                shutil.rmtree(directory / name, ignore_errors=True)

    def compare_results():
        totals = pl.scan_delta(str(directory / "lake")).select(pl.len(), pl.sum("id")).collect().row(0)
        return totals == (source.row_count, source.row_count * (source.row_count - 1) // 2)

    if increment:
        command.run()
        peer_command.run()
    prepare_run()
    return Benchmark(
        command,
        peer_command,
        "polars script",
        None,
        compare_results,
        clears_state=not increment,
        reset_outputs=prepare_run,
    )


WORKLOADS = {
    "watermark-first": create_benchmark,
    "watermark-new-file": partial(create_benchmark, increment="new-file"),
    "watermark-appended": partial(create_benchmark, increment="appended"),
}
