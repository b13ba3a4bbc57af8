"""Running a command, and measuring its wall time and the memory of its process tree."""

import os
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import PIPE

import psutil

_SAMPLE_INTERVAL_SECONDS = 0.02


@dataclass
class Command:
    arguments: list
    directory: Path
    environment: dict = field(default_factory=dict)

    def start(self):
        environment = {**os.environ, **self.environment}
        arguments = list(map(str, self.arguments))
        return subprocess.Popen(arguments, cwd=self.directory, env=environment, stdout=PIPE, stderr=PIPE, text=True)

    def run(self):
        """Return the standard output. Exit if the command fails."""
        process = self.start()
        stdout, stderr = process.communicate()
        if process.returncode:
            raise SystemExit(f"{self.arguments} failed:\n{stdout}{stderr}")
        return stdout

    def measure_seconds(self):
        os.sync()  # so that the time excludes flushing the previous command's writes
        start_time = time.perf_counter()
        self.run()
        return time.perf_counter() - start_time

    def list_root_processes(self, command_process):
        """Return the roots of the process trees whose memory is measured."""
        return [command_process]

    def measure_peak_bytes(self):
        """Return the highest sum of PSS over the process trees. Sampling costs time, so this is a separate run."""
        process = self.start()
        roots = self.list_root_processes(psutil.Process(process.pid))
        peak_bytes = 0
        while process.poll() is None:
            peak_bytes = max(peak_bytes, _sum_pss_bytes(roots))
            time.sleep(_SAMPLE_INTERVAL_SECONDS)
        if process.returncode:
            raise SystemExit(f"{self.arguments} failed:\n{''.join(process.communicate())}")
        return peak_bytes


def _sum_pss_bytes(roots):
    total_bytes = 0
    with suppress(psutil.NoSuchProcess):
        for root in roots:
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    total_bytes += process.memory_full_info().pss
    return total_bytes
