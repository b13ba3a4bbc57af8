import time

import pytest
import redis

from streamdag.state import open_store, redis_store
from support.project import assert_error, dump, load, step
from support.servers import find_free_port, run_redis_server


def test_lease_is_renewed_while_it_is_held(redis_host, tmp_path, monkeypatch):
    monkeypatch.setattr(redis_store, "LEASE_SECONDS", 1)
    store = open_store(f"redis://{redis_host}/0", tmp_path, None)
    lease = store.create_lock("x")
    assert lease.acquire()
    time.sleep(1.5)
    store.write([("a", "x", 1)], [lease])
    assert not store.create_lock("x").acquire()


def test_run_that_lost_its_lease_cannot_publish(project, redis_host):
    project.environment["DPP_REDIS_HOST"] = redis_host
    key = f"streamdag:{project.root}:default:lock:pipeline:./p"
    code = f"import redis; redis.Redis.from_url('redis://{redis_host}/5').set({key!r}, 'other')"
    assert_error(project.run_expecting_error("a\n1\n", project.write_row_script("replace_lease", code)), "lock-lost")
    assert not project.list_temporary_files()


def test_server_shutdown_during_a_run_publishes_nothing(project, tmp_path, redis_host):
    with run_redis_server(tmp_path) as host:
        project.environment["DPP_REDIS_HOST"] = host
        code = f"import redis; redis.Redis.from_url('redis://{host}').shutdown(nosave=True)"
        output = project.run_expecting_error("a\n1\n", project.write_row_script("stop_server", code))
        assert_error(output, "state-unavailable", host)


@pytest.mark.parametrize("command", [[], ["run", "all"], ["plan"]])
def test_unreachable_store_is_an_error(project, command):
    project.write_pipelines(p=[step("update_package")])
    project.environment["STREAMDAG_STATE"] = f"redis://ann:secret@127.0.0.1:{find_free_port()}/0"
    output = project.run_command(*command, status=1)
    assert_error(output, "state-unavailable", "redis://127.0.0.1")
    assert "secret" not in output
    assert not (project / ".streamdag").exists()


def test_settings_select_the_store_and_the_project_name(project, redis_host):
    project.write("streamdag.yaml", f"state: redis://{redis_host}/1\nproject: shop\n")
    project.transform_csv("a\n1\n")
    assert redis.Redis.from_url(f"redis://{redis_host}/1").hkeys("streamdag:shop:default:records:success") == [b"./p"]
    assert not (project / ".streamdag/state.db").exists()
    project.write("streamdag.yaml", "state_url: redis://elsewhere\n")
    output = project.run_command(status=1)
    assert all(value in output for value in ("streamdag.yaml, line 1", "'state_url'", "'state'"))


def test_logs_show_the_history_and_init_deletes_it(stateful):
    stateful.transform_csv("a\n1\n", stateful.write_row_script("custom", "print('hello'); stats['n'] = 1"))
    stateful.run_failing(load(), stateful.write_row_script("custom", "1 / 0"), dump())
    assert [run["status"] for run in stateful.run_json("logs", "p", "--list")] == ["failed", "succeeded"]
    assert "ZeroDivisionError" in stateful.run_command("logs", "./p")
    first_log = stateful.run_command("logs", "./p", "--run", "2")
    assert all(part in first_log for part in ("custom: hello", '"n": 1', "Rows: load 1, custom 1, dump_to_path 1"))
    stateful.run_command("init")
    assert stateful.get_dirty_reasons() == {"./p": ["has never run"]}
    assert "./p" in stateful.run_command("logs", "./p", status=2)
