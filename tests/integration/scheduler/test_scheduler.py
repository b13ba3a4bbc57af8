import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

from streamdag.state import open_store
from support.project import dump, load, step, wait_until

YEARLY = {"schedule": {"crontab": "0 0 1 1 *"}}
THREE_YEARS = 3 * 366 * 86400


@contextmanager
def run_scheduler(project, log_name="log"):
    """Yield a function that reads the scheduler's output."""
    with (
        open(project.root.parent / log_name, "w") as file,
        project.start("scheduler", "--poll", "0.1", stdout=file) as process,
    ):
        try:
            yield lambda: (project.root.parent / log_name).read_text()
        finally:
            process.terminate()
            assert process.wait(30) == 0


def open_project_store(project):
    host = project.environment.get("DPP_REDIS_HOST")
    return open_store(host and f"redis://{host}/5", project.root, None)


def backdate_records(store, name, *record_types):
    """Move the pipeline's `tick` record, its `history` record, or both, three years into the past."""
    records = {"tick": {**store.get("tick", name), "at": time.time() - THREE_YEARS}}
    records["history"] = [{**run, "started": run["started"] - THREE_YEARS} for run in store.get("history", name)]
    store.write([(record_type, name, records[record_type]) for record_type in record_types])


def has_handled_ticks(store, name):
    return store.get("tick", name)["at"] > time.time() - 86400


def test_scheduler_runs_dirty_pipelines_ticks_dependants_and_edited_specs(stateful):
    project = stateful
    store = open_project_store(project)
    project.write("t.csv", "a\n1\n")
    dependant = [
        step("load_resource", url="out/datapackage.json"),
        project.write_counting_script("dependant"),
        dump("later"),
    ]
    pipelines = {
        "source": {"pipeline": [load(), project.write_counting_script("source"), dump()], **YEARLY},
        "dependant": dependant,
    }
    project.write_pipelines(**pipelines)
    with ExitStack() as stack:
        log_readers = [stack.enter_context(run_scheduler(project, name)) for name in "ab"]
        wait_until(lambda: store.get("success", "./dependant"))

        project.write("t.csv", "a\n2\n")
        backdate_records(store, "./source", "tick", "history")
        wait_until(lambda: project.read_output(directory="later") == "a\n2\n" and has_handled_ticks(store, "./source"))

        project.write("pipeline-spec.yaml", "source: [")
        wait_until(lambda: "pipeline-spec.yaml" in log_readers[0]().rpartition("FAILURE")[2])
        project.write_pipelines(**pipelines, new=[load(), dump("new")])
        wait_until(lambda: store.get("success", "./new"))
    assert (project.count_runs("source"), project.count_runs("dependant")) == (2, 2)
    assert f"- ./source\n\tNext run: {time.gmtime().tm_year + 1}-01-01 00:00 UTC\n" in project.run_command()


def test_cancelled_tick_is_rerun_and_a_published_tick_is_not(project):
    project.write("t.csv", "a\n1\n")
    slow = project.write_counting_script("slow", "while os.path.exists('../block'): time.sleep(0.01)")
    project.write_pipelines(p={"pipeline": [load(), slow, dump()], **YEARLY}, other={"pipeline": [load()], **YEARLY})
    store = open_project_store(project)
    with run_scheduler(project):
        wait_until(lambda: store.get("success", "./p") and store.get("success", "./other"))
        project.write("../block", "")
        backdate_records(store, "./p", "tick", "history")
        wait_until(lambda: project.count_runs("slow") == 2)
        backdate_records(store, "./other", "tick", "history")
        wait_until(lambda: has_handled_ticks(store, "./other"))  # it does not wait for ./p
    assert not project.list_temporary_files()
    (project / "../block").unlink()
    with run_scheduler(project):
        wait_until(lambda: has_handled_ticks(store, "./p"))
        backdate_records(store, "./p", "tick")  # as if the scheduler had died just after the run
        wait_until(lambda: has_handled_ticks(store, "./p"))
    assert project.count_runs("slow") == 3


def test_dependant_waits_for_a_tick_claimed_elsewhere_and_runs_after_its_release(project):
    project.write("t.csv", "a\n1\n")
    dependant = [step("load_resource", url="dependency://./up"), dump("later")]
    down = {"pipeline": [load()], "dependencies": [{"pipeline": "./up"}], **YEARLY}
    project.write_pipelines(up={"pipeline": [load(), dump()], **YEARLY}, down=down, dependant=dependant)
    store = open_project_store(project)
    with run_scheduler(project) as read_log:
        wait_until(lambda: "SUCCESS: ./dependant" in read_log() and "SUCCESS: ./down" in read_log())
        wait_until((tick_lock := store.create_lock("tick:./up")).acquire)
        backdate_records(store, "./up", "tick", "history")
        backdate_records(store, "./down", "tick", "history")
        project.write("t.csv", "a\n2\n")
        project.run_command("run", "up")  # as the other scheduler does before it dies
        time.sleep(0.3)
        assert read_log().count("RUNNING ./down") == 1
        tick_lock.release()
        wait_until(lambda: has_handled_ticks(store, "./up") and has_handled_ticks(store, "./down"))
        assert [read_log().count(f"RUNNING ./{name}") for name in ("up", "down", "dependant")] == [1, 2, 2]
    assert project.read_output(directory="later") == "a\n2\n"


def test_tick_is_skipped_if_the_previous_lock_holder_handled_it(project):
    project.write("t.csv", "a\n1\n")
    project.write_pipelines(p={"pipeline": [load()], **YEARLY})
    store = open_project_store(project)
    with run_scheduler(project) as read_log:
        wait_until(lambda: "SUCCESS" in read_log())
        wait_until((pipeline_lock := store.create_lock("pipeline:./p")).acquire)
        runs = store.get("history", "./p")
        backdate_records(store, "./p", "tick", "history")
        wait_until(lambda: "Waiting for another run" in read_log())
        store.write([("history", "./p", runs)])
        pipeline_lock.release()
        wait_until(lambda: has_handled_ticks(store, "./p"))
        assert read_log().count("RUNNING") == 1


def test_tick_stays_due_after_a_run_that_lost_its_lock(project, redis_host):
    project.environment["DPP_REDIS_HOST"] = redis_host
    project.write("t.csv", "a\n1\n")
    slow = project.write_counting_script("slow", "while os.path.exists('../block'): time.sleep(0.01)")
    project.write_pipelines(p={"pipeline": [load(), slow], **YEARLY})
    store = open_project_store(project)
    with run_scheduler(project) as read_log:
        wait_until(lambda: "SUCCESS" in read_log())
        project.write("../block", "")
        backdate_records(store, "./p", "tick", "history")
        wait_until(lambda: project.count_runs("slow") == 2)
        with store.use_client() as server:
            assert server.delete(store.create_lock("pipeline:./p").key)  # as after a long outage
        (project / "../block").unlink()
        wait_until(lambda: has_handled_ticks(store, "./p"))
        assert ("[lock-lost]" in read_log(), read_log().count("SUCCESS")) == (True, 2)


def test_sigterm_during_a_finalizer_stops_the_scheduler():
    code = """if True:
        import signal, time
        from streamdag.scheduler.service import Scheduler
        class Finalizable:
            def __del__(self):
                signal.raise_signal(signal.SIGTERM)
        def reload_specs(self):
            Finalizable()
            time.sleep(100)
        Scheduler._reload_specs = reload_specs
        from streamdag.cli import main
        main(["scheduler"])
    """
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
