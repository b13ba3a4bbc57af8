import os
import signal
import time
from contextlib import closing

import pytest

from streamdag.errors import NotFoundError
from streamdag.process.channel import ChildProcess, fork_server
from support.project import raises_error


def test_replies_come_from_one_child_in_order():
    with fork_server("The child", lambda request: (os.getpid(), request * 2)) as child:
        replies = [child.request(request) for request in (1, "x" * 200_000, [])]
    assert replies == [(child.pid, 2), (child.pid, "x" * 400_000), (child.pid, [])]


def test_handler_error_keeps_its_class_and_code_and_the_child_continues():
    def handler(name):
        if name == "missing":
            raise NotFoundError(f"{name} does not exist", code="no-table")
        return name

    with fork_server("The child", handler) as child:
        with raises_error("no-table", "missing") as raised:
            child.request("missing")
        assert isinstance(raised.value, NotFoundError)
        assert child.request("present") == "present"


def test_child_that_is_killed_is_reported_with_its_signal():
    with fork_server("The writer", lambda _: os.kill(os.getpid(), signal.SIGKILL)) as child:
        with raises_error("process-died", "The writer", "signal 9"):
            child.request(None)
        assert child.has_exited


def test_notifications_arrive_before_the_reply():
    def main(channel):
        for count in channel:
            for number in range(count):
                channel.send(number)
            channel.send_reply("done")

    notifications = []
    with closing(ChildProcess.fork("The child", main)) as child:
        assert child.request(3, on_notification=notifications.append) == "done"
    assert notifications == [0, 1, 2]


def test_idle_child_cleans_up_on_close(tmp_path):
    with fork_server("The child", str, (tmp_path / "closed").touch) as child:
        assert child.request(1) == "1"
    assert (tmp_path / "closed").exists()


def test_cancelled_request_kills_the_child(tmp_path):
    def cancel():
        raise TimeoutError

    with pytest.raises(TimeoutError), fork_server("The child", time.sleep, (tmp_path / "closed").touch) as child:
        child.request(600, on_wait=cancel)
    assert child.has_exited
    assert not (tmp_path / "closed").exists()


def test_reply_over_the_size_limit_is_rejected():
    with fork_server("The child", bytes) as child:
        assert child.request(10, max_reply_bytes=1000) == bytes(10)
        with raises_error("limit-exceeded", "1,000"):
            child.request(2000, max_reply_bytes=1000)
