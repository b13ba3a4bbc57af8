import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.project import assert_error, dump, load, wait_until
from support.servers import find_free_port

pytestmark = pytest.mark.fused


@pytest.fixture
def endpoint():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = server.failures.pop() if server.failures else 200
            if status == 200:
                server.posts.append(body)
            self.send_response_only(status)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts = []
        server.failures = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_dpp_events_are_posted_in_order(project, endpoint):
    project.write("t.csv", "a\n1\n")
    project.environment["HOOK"] = f"{endpoint.url}/secret"
    endpoint.failures.append(503)
    hooks = {"hooks": ["env://HOOK"]}
    printing = project.write_row_script("printing", "print('hello')")
    project.write_pipelines(
        succeeding={"pipeline": [load(), printing, dump()], **hooks},
        failing={"pipeline": [load("absent")], **hooks},
        dependant={"pipeline": [load()], "dependencies": [{"pipeline": "./failing"}], **hooks},
    )
    project.run_command("run", "all", status=1)
    wait_until(lambda: len(endpoint.posts) == 9)
    succeeding, failing, dependant = (
        [post for post in endpoint.posts if post["pipeline_id"] == f"./{name}"]
        for name in ("succeeding", "failing", "dependant")
    )
    assert (
        [post["event"] for post in succeeding]
        == [post["event"] for post in failing]
        == ["queue", "start", "progress", "finish"]
    )
    assert succeeding[0] == {"pipeline_id": "./succeeding", "pipeline": "./succeeding", "event": "queue"}
    assert succeeding[2]["log"] == ["printing: hello"]
    assert (succeeding[3]["success"], succeeding[3]["errors"], succeeding[3]["stats"]["count_of_rows"]) == (True, [], 1)
    assert not failing[3]["success"]
    assert "absent.csv" in failing[3]["errors"][0]
    assert [(post["event"], post["success"]) for post in dependant] == [("finish", False)]


def test_unresponsive_or_unreachable_endpoint_does_not_delay_the_run(project, endpoint):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive:
        hooks = [f"http://127.0.0.1:{port}/token" for port in (unresponsive.getsockname()[1], find_free_port())]
        project.write("t.csv", "a\n1\n")
        output = project.run(load(), dump(), hooks=[*hooks, "env://UNSET", endpoint.url])
        with unresponsive.accept()[0] as connection:  # the first request outlives the command
            assert connection.recv(4) == b"POST"
            unresponsive.setblocking(False)
            with pytest.raises(BlockingIOError):
                unresponsive.accept()
    wait_until(lambda: len(endpoint.posts) == 4)
    assert any("Hook 3 of ./p" in line and "UNSET" in line for line in output.splitlines())
    assert "token" not in output


def test_hook_must_be_a_url(project):
    assert_error(project.run_failing(load(), hooks=["example"]), "invalid-value", "https://")


def test_invalid_hook_wait_is_reported_and_the_run_succeeds(project):
    project.write("t.csv", "a\n1\n")
    project.environment["STREAMDAG_HOOK_WAIT"] = "5s"
    output = project.run(load(), hooks=["env://NO_SUCH_HOOK"])
    assert "STREAMDAG_HOOK_WAIT" in output and "'5s'" in output
