"""`run --distributed`, with a Redis server and worker processes."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress

import psutil
import pytest
import redis

from streamdag.distributed.broker import TASK_NAME, create_celery_app, get_queue_name
from support.project import Project, assert_error, dump, load, step, wait_until
from support.servers import Database, find_free_port, is_alive, run_redis_server

DURABLE_SETTINGS = ("--appendonly", "yes", "--appendfsync", "always")
# A step that records its pid, and blocks while the file `block-NAME` exists.
BLOCKING_STEP = """
    import os, time
    from streamdag import processor
    @processor
    def block(package, *, name: str):
        with open(os.environ["CONTROL_DIRECTORY"] + "/started", "a") as file:
            print(name, os.getpid(), file=file)
        while os.path.exists(f"{os.environ['CONTROL_DIRECTORY']}/block-{name}"):
            time.sleep(0.01)
"""


class Cluster:
    def __init__(self, project, stack):
        self.project = project
        self.workers = []
        self._stack = stack
        self._directory = project.root.parent
        self._port = find_free_port()
        self._redis = stack.enter_context(ExitStack())
        self.restart_redis()
        project.environment["STREAMDAG_STATE"] = f"redis://127.0.0.1:{self._port}/0"
        project.environment["CONTROL_DIRECTORY"] = str(self._directory)
        project.write_script("block", BLOCKING_STEP)
        self.client = redis.Redis("127.0.0.1", self._port)

    def restart_redis(self, settings=DURABLE_SETTINGS):
        self._redis.close()
        self._redis.enter_context(run_redis_server(self._directory, *settings, port=self._port))

    def stop_redis(self):
        self._redis.close()

    def add_workers(self, count=1):
        for _ in range(count):
            log = self._stack.enter_context(open(self._directory / "workers.log", "a"))  # noqa: SIM115
            worker = self._stack.enter_context(self.project.start("worker", stdout=log))
            self._stack.callback(worker.terminate)
            self.workers.append(worker)

    def read_worker_log(self):
        return (self._directory / "workers.log").read_text()

    def block(self, *names):
        for name in names:
            (self._directory / f"block-{name}").touch()

    def unblock(self, *names):
        for name in names:
            (self._directory / f"block-{name}").unlink()

    def list_step_pids(self, name):
        path = self._directory / "started"
        lines = path.read_text().splitlines() if path.exists() else []
        return [int(pid) for step_name, pid in map(str.split, lines) if step_name == name]

    def wait_for_step(self, name):
        """Return the worker that runs the blocking step `name`, and that worker's descendants."""
        wait_until(lambda: self.list_step_pids(name), 90)
        ancestor_pids = {process.pid for process in psutil.Process(self.list_step_pids(name)[-1]).parents()}
        [worker] = [worker for worker in self.workers if worker.pid in ancestor_pids]
        return worker, psutil.Process(worker.pid).children(recursive=True)

    def start_run(self, *arguments):
        command = self.project.start("run", *arguments, "--distributed", "--json", stderr=subprocess.DEVNULL)
        self._stack.enter_context(command)
        self._stack.callback(command.kill)
        return command


@pytest.fixture
def cluster(project, redis_host):
    with ExitStack() as stack:
        yield Cluster(project, stack)


def send_signal(signal_number, *processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # a step that has finished
            process.send_signal(signal_number)


def read_results(command):
    return json.loads(command.communicate(timeout=150)[0])


def read_statuses(command):
    """Return each pipeline's error code, or its status if it has none."""
    return {result["id"]: result["error_code"] or result["status"] for result in read_results(command)}


def build_append_steps(name):
    parameters = {"engine": "sqlite:///data.db", "tables": {name: {"resource-name": "t", "mode": "append"}}}
    return [load(), step("block", name=name), step("dump_to_sql", **parameters)]


def read_outputs(project):
    return {path.relative_to(project.root): data for path, data in project.read_files().items()}


def test_output_equals_a_local_run_despite_a_killed_worker_and_a_redis_restart(cluster, tmp_path):
    project = cluster.project
    pipelines = {}
    project.write("t.csv", "id,price\n1,1.50\n2,2.5\n")
    for number in range(20):
        source = step("load_resource", url=f"dependency://./p{(number - 1) // 2}") if number else load()
        field = {"operation": "sum", "target": f"f{number}", "source": ["id", "price"]}
        blocking = [step("block", name=f"p{number}")] if number in (1, 4) else []
        pipelines[f"p{number}"] = [
            source,
            step("add_computed_field", fields=[field]),
            *blocking,
            dump(f"out/p{number}"),
        ]
    day = step("add_computed_field", fields=[{"operation": "constant", "target": "day", "with": "${window.since}"}])
    pipelines["daily"] = {
        "windows": {"cron": "@daily", "begin": "2024-01-01", "end": "2024-01-31"},
        "pipeline": [step("load_resource", url="dependency://./p4"), day, dump("out/daily/${window.since}")],
    }
    project.write_pipelines(**pipelines)
    local = Project(shutil.copytree(project.root, tmp_path / "local", dirs_exist_ok=True))
    local.environment["CONTROL_DIRECTORY"] = str(local.root)
    with local.start("run", "all") as local_command:
        cluster.block("p1", "p4")
        cluster.add_workers(2)
        command = cluster.start_run("all")
        worker, descendants = cluster.wait_for_step("p1")
        send_signal(signal.SIGKILL, worker, *descendants)
        cluster.add_workers()
        cluster.unblock("p1")
        cluster.wait_for_step("p4")
        cluster.restart_redis()
        cluster.unblock("p4")
        assert read_statuses(command) == {f"./{name}": "succeeded" for name in pipelines}
        assert local_command.wait(150) == 0
    assert len(read_outputs(project)) == 2 * (20 + 30)
    assert read_outputs(project) == read_outputs(local)
    assert len(cluster.list_step_pids("p1")) == 2
    assert not project.list_temporary_files()


def test_rows_are_appended_once_if_a_worker_is_suspended_terminated_or_unreported(cluster):
    project = cluster.project
    names = ["suspended", "stopped", "unreported"]
    project.write("t.csv", "a\n1\n")
    project.write_pipelines(**{name: build_append_steps(name) for name in names})
    cluster.block(*names)
    cluster.add_workers(2)

    # The worker is suspended until its leases expire, and resumes while another worker runs the job.
    command = cluster.start_run("suspended")
    worker, descendants = cluster.wait_for_step("suspended")
    try:
        send_signal(signal.SIGSTOP, worker, *descendants)
        cluster.client.delete(*cluster.client.keys("*:lock:pipeline:*"), *cluster.client.keys("*:lock:ticket:*"))
        wait_until(lambda: len(cluster.list_step_pids("suspended")) == 2)
        (successor := psutil.Process(cluster.list_step_pids("suspended")[1])).suspend()
        cluster.unblock("suspended")
    finally:
        send_signal(signal.SIGCONT, worker, *descendants)
    wait_until(lambda: "./suspended: stopped" in cluster.read_worker_log())
    assert not (project / "data.db").exists()
    successor.resume()
    assert read_statuses(command) == {"./suspended": "succeeded"}

    command = cluster.start_run("stopped")
    worker, descendants = cluster.wait_for_step("stopped")
    worker.terminate()
    assert worker.wait(30) == 0
    assert not any(map(is_alive, descendants))
    cluster.unblock("stopped")
    assert read_statuses(command) == {"./stopped": "succeeded"}

    # The job publishes, and all its reports are lost.
    command = cluster.start_run("unreported")
    cluster.wait_for_step("unreported")
    command.send_signal(signal.SIGSTOP)
    wait_until(lambda: not any(map(is_in_blpop, cluster.client.client_list())))
    cluster.unblock("unreported")
    wait_until(lambda: "./unreported: succeeded" in cluster.read_worker_log())
    cluster.client.delete(*cluster.client.keys("streamdag:reports:*"))
    command.send_signal(signal.SIGCONT)
    assert read_statuses(command) == {"./unreported": "succeeded"}

    database = Database(f"sqlite:///{project / 'data.db'}")
    assert [database(f"select a from {name}") for name in names] == [[(1,)]] * 3
    assert [len(cluster.list_step_pids(name)) for name in names] == [2, 2, 1]
    assert not cluster.client.keys("*:records:ticket")


def test_job_message_is_json_is_acknowledged_at_start_and_is_cancelled_by_sigint(cluster):
    project = cluster.project
    project.write("t.csv", "a\n1\n")
    project.write_pipelines(long=build_append_steps("long"), bad=[load("${var.file}")])
    cluster.block("long")
    command = cluster.start_run("long", "--var", "file=t")
    wait_until(lambda: cluster.client.llen(f"streamdag:{project.root}:queue"))
    message = cluster.client.lindex(f"streamdag:{project.root}:queue", 0)
    assert json.loads(message)["content-type"] == "application/json"
    cluster.add_workers()
    cluster.wait_for_step("long")
    wait_until(lambda: not cluster.client.exists("unacked"))  # so no visibility timeout can redeliver it
    command.send_signal(signal.SIGINT)
    assert command.wait(30) == 130
    assert not psutil.pid_exists(cluster.list_step_pids("long")[0])
    assert not project.list_temporary_files()
    [result] = read_results(cluster.start_run("bad", "--var", "file=007"))
    assert result["error_code"] == "not-found"
    assert "007.csv" in result["error"]


def test_only_idempotent_jobs_are_resent_after_redis_loses_its_data(cluster):
    project = cluster.project
    project.write("t.csv", "a\n1\n")
    project.write_pipelines(files=[load(), step("block", name="files"), dump()], table=build_append_steps("table"))
    cluster.block("files", "table")
    cluster.add_workers()
    command = cluster.start_run("all")
    cluster.wait_for_step("files")
    cluster.restart_redis(settings=())
    cluster.unblock("files", "table")
    assert read_statuses(command) == {"./files": "succeeded", "./table": "state-lost"}
    assert project.read_output() == "a\n1\n"


def test_workers_share_partitions_and_keys_are_checked_across_all(cluster):
    project = cluster.project
    for number in range(4):
        project.write(f"in/{number}.csv", f"id\n{number}\n")
    steps = [step("load", from_="in/*.csv", name="t"), {**step("block", name="part"), "split": True}]
    project.write_pipelines(p=[*steps, step("set_keys", primaryKey=["id"]), dump()])
    cluster.block("part")
    cluster.add_workers(2)
    command = cluster.start_run("p")
    wait_until(lambda: len(cluster.list_step_pids("part")) == 2, 90)
    assisting_worker, descendants = cluster.wait_for_step("part")
    send_signal(signal.SIGKILL, assisting_worker, *descendants)
    cluster.unblock("part")
    assert (read_statuses(command), project.read_output()) == ({"./p": "succeeded"}, "id\n0\n1\n2\n3\n")
    project.write("in/4.csv", "id\n0\n")
    assert read_statuses(cluster.start_run("p")) == {"./p": "key-violated"}
    assert project.read_output() == "id\n0\n1\n2\n3\n"
    assert not project.list_temporary_files()


@pytest.mark.parametrize("command", [["worker"], ["run", "all", "--distributed"], ["scheduler", "--distributed"]])
def test_workers_require_redis(project, command):
    project.write_pipelines(p=[load()])
    assert_error(project.run_command(*command, status=2), "redis-required", "STREAMDAG_STATE")


@pytest.mark.parametrize(
    "address",
    [
        "redis://{host}?db=3&password=s3c%40ret&socket_timeout=9",
        "redis://default:s3c%40ret@{host}/3",
        "unix://{socket}?password=s3c%40ret&db=3",
    ],
)
def test_queue_uses_the_server_and_database_of_the_state(tmp_path, monkeypatch, address):
    with (
        tempfile.TemporaryDirectory() as socket_directory,
        run_redis_server(
            tmp_path, "--requirepass", "s3c@ret", "--unixsocket", socket := f"{socket_directory}/s"
        ) as host,
    ):
        monkeypatch.setenv("STREAMDAG_STATE", url := address.format(host=host, socket=socket))
        wait_until(lambda: os.path.exists(socket))
        with create_celery_app(tmp_path) as app, redis.Redis.from_url(url) as client:
            app.send_task(TASK_NAME, retry=False)
            assert client.llen(get_queue_name(tmp_path)) == 1


def test_worker_drops_cancelled_jobs_leaks_no_connection_and_stops_without_redis(cluster):
    project = cluster.project
    queue = get_queue_name(project.root)
    project.write("t.csv", "a\n1\n")
    windows = {"cron": "@daily", "begin": "2024-01-01", "end": "2024-01-04"}
    project.write_pipelines(
        orphan=build_append_steps("orphan"),
        daily={"windows": windows, "pipeline": [load(), dump("out/${window.since}")]},
        blocked=[load(), step("block", name="blocked")],
    )
    killed = cluster.start_run("orphan")
    wait_until(lambda: cluster.client.llen(queue))
    killed.kill()
    killed.wait()
    job_records_key = f"streamdag:{project.root}:default:records:ticket"
    cluster.client.hset(job_records_key, "expired", '{"at": 0}')
    commands = [cluster.start_run("daily"), cluster.start_run("daily")]
    wait_until(lambda: cluster.client.llen(queue) >= 7)
    cluster.add_workers()
    assert {read_statuses(command)["./daily"] for command in commands} <= {"succeeded", "clean"}
    assert cluster.read_worker_log().count("./daily: succeeded") == 3
    assert not cluster.list_step_pids("orphan")
    assert not cluster.client.hexists(job_records_key, "expired")
    [job_process] = psutil.Process(cluster.workers[0].pid).children()
    wait_until(lambda: len(job_process.net_connections()) <= 1)

    cluster.block("blocked")
    cluster.start_run("blocked")
    cluster.wait_for_step("blocked")
    cluster.stop_redis()
    cluster.workers[0].terminate()
    assert cluster.workers[0].wait(45) == 0


def test_killed_server_leaves_no_child_running(project):
    project.write_pipelines()
    with project.start("server", "--host", "127.0.0.1", "--port", "0") as server:
        try:
            wait_until(lambda: sum("-m" in child.cmdline() for child in psutil.Process(server.pid).children()) == 2)
            children = psutil.Process(server.pid).children()
        finally:
            server.kill()
        try:
            wait_until(lambda: not any(map(is_alive, children)))
        finally:
            send_signal(signal.SIGKILL, *children)


def test_message_lost_from_the_queue_is_resent_and_a_waiting_one_is_not(cluster):
    project = cluster.project
    queue = get_queue_name(project.root)
    project.write("t.csv", "a\n1\n")
    project.write_pipelines(**{name: [load(), step("block", name=name)] for name in ("lost", "running", "waiting")})
    cluster.block("running")
    command = cluster.start_run("all")
    wait_until(lambda: cluster.client.llen(queue) == 3)
    assert json.loads(cluster.client.rpop(queue))["headers"]["argsrepr"] == "./lost"
    cluster.add_workers()
    cluster.wait_for_step("running")
    wait_until(lambda: cluster.client.llen(queue) == 2)  # the loss is detected although the queue is never empty
    cluster.unblock("running")
    assert set(read_statuses(command).values()) == {"succeeded"}
    assert [len(cluster.list_step_pids(name)) for name in ("lost", "running", "waiting")] == [1, 1, 1]
    assert "dropped" not in cluster.read_worker_log()


def is_in_blpop(client):
    return "blpop" in client["cmd"] and "b" in client["flags"]
