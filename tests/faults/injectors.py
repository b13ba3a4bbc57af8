"""The faults. Each is injected just before one call of a run, and records whether it affected that run."""

import errno
import os
import signal
import threading
from contextlib import nullcontext, suppress
from enum import Enum, auto
from typing import NamedTuple

from faults import tmpfs
from faults.interposer import COMMAND_DEPTH, RUNNER_DEPTH, STEP_DEPTH

ALL_DEPTHS = {COMMAND_DEPTH, RUNNER_DEPTH, STEP_DEPTH}
_DELAYED_SIGNAL_PROBABILITY = 0.3
_MAX_SIGNAL_DELAY_SECONDS = 0.01
_REPLY_DISCONNECT_PROBABILITY = 0.6


class Fault:
    def __init__(self, environment, rng):
        self.environment = environment
        self.rng = rng
        self.is_activated = False  # whether the run encountered the fault

    def disable_jitter(self):
        """Make the timing exact: a signal arrives before the call, and a disconnect drops only the call's reply."""

    def applies_to(self, call):
        """Return whether `call` is a possible injection point."""
        return True

    def prepare_environment(self):
        """Return a context manager that encloses the trial."""
        return nullcontext()

    def inject(self):
        """Return whether the injection succeeded. If it did not, it is retried at the next call."""
        raise NotImplementedError

    def handle_call(self, call):
        """Return the errno with which `call` fails, or None. It receives each call from the injection on."""

    def remove(self):
        """End the fault, after the run."""


class SignalFault(Fault):
    """A signal to one process at the only depth in `depths`, or to all processes at several depths."""

    def __init__(self, environment, rng, depths, signal_number=signal.SIGKILL):
        super().__init__(environment, rng)
        self._depths = depths
        self._signal_number = signal_number
        self._timer = None
        # A delayed signal arrives between calls, or during one.
        is_delayed = rng.random() < _DELAYED_SIGNAL_PROBABILITY
        self._delay_seconds = rng.uniform(0, _MAX_SIGNAL_DELAY_SECONDS) if is_delayed else 0

    def disable_jitter(self):
        self._delay_seconds = 0

    def applies_to(self, call):
        return call.depth >= min(self._depths)

    def inject(self):
        if not self._delay_seconds:
            return self._send_signals()
        self._timer = threading.Timer(self._delay_seconds, self._send_signals)
        self._timer.start()
        return True

    def _send_signals(self):
        pids = sorted(pid for pid, depth in self.environment.get_process_depths().items() if depth in self._depths)
        if len(self._depths) == 1 and pids:
            pids = [self.rng.choice(pids)]
        signal_numbers = [self._signal_number]
        if len(pids) > 1 and self._signal_number == signal.SIGKILL:
            signal_numbers.insert(0, signal.SIGSTOP)  # so that no process observes the exit of another
        for signal_number in signal_numbers:
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal_number)
                    self.is_activated = True
        return self.is_activated

    def remove(self):
        if self._timer:
            self._timer.cancel()
            self._timer.join()


class DiskFault(Fault):
    """A full or read-only `directory`: a tmpfs if mounts are enabled, or else calls that fail with `error_number`."""

    def __init__(self, environment, rng, directory, error_number):
        super().__init__(environment, rng)
        self._directory = environment.project / directory
        self._error_number = error_number
        self._failing_calls = {"write", "mkdir"}
        if error_number == errno.EROFS:
            self._failing_calls |= {"open", "rename", "link", "unlink", "rmdir"}

    def applies_to(self, call):
        return call.name in self._failing_calls and f"{call.operand}/".startswith(f"{self._directory}/")

    def prepare_environment(self):
        return tmpfs.mount_directory(self._directory) if self.environment.uses_mounts else nullcontext()

    def inject(self):
        if not self.environment.uses_mounts:
            return True
        if self._error_number == errno.EROFS:
            return tmpfs.remount_read_only(self._directory)
        return tmpfs.limit_free_space(self._directory, free_page_count=self.rng.choice([0, 0, 0, 1, 2]))

    def handle_call(self, call):
        if call.name == "disk-error":
            self.is_activated = True
        if self.environment.uses_mounts or not self.applies_to(call):
            return None
        if call.name == "mkdir" and os.path.exists(call.operand):
            return None  # EEXIST takes precedence
        return self._error_number

    def remove(self):
        if self.environment.uses_mounts:
            tmpfs.reset_mount(self._directory)


class Outage(Enum):
    CRASH = auto()
    PARTITION = auto()  # connections are closed, and new ones are rejected until the run has ended
    DISCONNECT = auto()  # connections are closed once


class ServiceFault(Fault):
    def __init__(self, environment, rng, service_name, outage):
        super().__init__(environment, rng)
        self._service = environment.services[service_name]
        self._outage = outage
        self._byte_offset = rng.choice([0, rng.randrange(12), rng.randrange(400)])
        self._is_in_reply = rng.random() < _REPLY_DISCONNECT_PROBABILITY

    def disable_jitter(self):
        self._byte_offset = 0
        self._is_in_reply = True

    def applies_to(self, call):
        is_redis_command = call.operand.startswith("*")
        return call.name == "send" and is_redis_command == (self._service is self.environment.redis)

    def inject(self):
        if self._outage is Outage.CRASH:
            self._service.kill()
        else:
            self._service.proxy.schedule_disconnect(
                self._byte_offset, is_in_reply=self._is_in_reply, is_persistent=self._outage is Outage.PARTITION
            )
        return True

    def handle_call(self, call):
        if not self._service.is_running and self.applies_to(call):
            self.is_activated = True

    def remove(self):
        self.is_activated |= self._service.proxy.has_disconnected
        self._service.proxy.reset()
        self._service.start()


class FaultType(NamedTuple):
    weight: int  # in the random choice of a trial's fault
    fault_class: type[Fault]
    arguments: tuple

    def is_available(self, environment):
        return self.fault_class is not ServiceFault or self.arguments[0] in environment.services

    def create_fault(self, environment, rng):
        return self.fault_class(environment, rng, *self.arguments)


CRASH_POINT_FAULT = "SIGKILL, each crash point in publishing"
# The order and the weights determine which fault a seed selects.
FAULT_TYPES = {
    "SIGKILL, command": FaultType(2, SignalFault, ({COMMAND_DEPTH},)),
    "SIGKILL, runner": FaultType(3, SignalFault, ({RUNNER_DEPTH},)),
    "SIGKILL, step": FaultType(3, SignalFault, ({STEP_DEPTH},)),
    "SIGKILL, process tree": FaultType(3, SignalFault, (ALL_DEPTHS,)),
    "SIGTERM, command": FaultType(1, SignalFault, ({COMMAND_DEPTH}, signal.SIGTERM)),
    "SIGTERM, runner": FaultType(1, SignalFault, ({RUNNER_DEPTH}, signal.SIGTERM)),
    "SIGTERM, process tree": FaultType(1, SignalFault, (ALL_DEPTHS, signal.SIGTERM)),
    "Full disk, target": FaultType(3, DiskFault, ("out", errno.ENOSPC)),
    "Full disk, .streamdag": FaultType(3, DiskFault, (".streamdag", errno.ENOSPC)),
    "Full disk, both": FaultType(2, DiskFault, (".", errno.ENOSPC)),
    "Read-only target": FaultType(3, DiskFault, ("out", errno.EROFS)),
    "Redis crash": FaultType(2, ServiceFault, ("redis", Outage.CRASH)),
    "Redis partition": FaultType(3, ServiceFault, ("redis", Outage.PARTITION)),
    "Redis disconnect": FaultType(3, ServiceFault, ("redis", Outage.DISCONNECT)),
    "PostgreSQL crash": FaultType(4, ServiceFault, ("postgresql", Outage.CRASH)),
    "PostgreSQL partition": FaultType(8, ServiceFault, ("postgresql", Outage.PARTITION)),
    "PostgreSQL disconnect": FaultType(4, ServiceFault, ("postgresql", Outage.DISCONNECT)),
}
