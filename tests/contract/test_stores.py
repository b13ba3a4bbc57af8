"""The contract of every store. A new store needs an entry in `create_url`."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamdag.registry import ExtensionType
from streamdag.state import open_store
from streamdag.state.store import FORMAT_VERSION
from support.example_plugin import list_contract_extensions
from support.project import raises_error, wait_until

LOCK_HOLDER = """
import pathlib, sys
from streamdag.state import open_store
lock = open_store(sys.argv[1], pathlib.Path(sys.argv[2]), None).create_lock("x")
print(lock.acquire(), flush=True)
input()
"""


def create_url(scheme, request):
    factories = {
        "sqlite": lambda: "sqlite:///state.db",
        "redis": lambda: f"redis://{request.getfixturevalue('redis_host')}/0",
    }
    return factories[scheme]()


@pytest.fixture(params=list_contract_extensions(ExtensionType.STORE))
def url(request):
    return create_url(request.param, request)


@pytest.fixture
def store(url, tmp_path):
    return open_store(url, tmp_path, None)


def test_new_store_is_empty_and_creates_no_file(store, tmp_path):
    assert (store.get("a", "x"), store.get_all("a"), store.list_projects("unused")) == (None, {}, [])
    assert list(tmp_path.iterdir()) == []


def test_values_are_stored_replaced_and_deleted(store):
    store.write([("a", "x", {"n": [1]}), ("a", "caf\udce9", "text"), ("b", "x", [])])
    store.write([("a", "x", None), ("a", "y", 1), ("a", "y", 0), ("a", "absent", None)])
    assert store.get_all("a") == {"caf\udce9": "text", "y": 0}
    assert (store.get("b", "x"), store.get("b", "y")) == ([], None)


def test_projects_and_instances_are_isolated(url, tmp_path):
    record_type = tmp_path.name
    scopes = [("shop", "default"), ("shop", "prod"), ("crm", "default")]
    stores = [open_store(url, tmp_path, f"{project}:{tmp_path}", instance) for project, instance in scopes]
    locks = [store.create_lock("x") for store in stores]
    for index, store in enumerate(stores):
        store.write([(record_type, "x", index)])
    assert [store.get_all(record_type) for store in stores] == [{"x": 0}, {"x": 1}, {"x": 2}]
    assert stores[0].list_projects(record_type) == [f"crm:{tmp_path}", f"shop:{tmp_path}"]
    assert stores[1].list_projects(record_type) == [f"shop:{tmp_path}"]
    assert all(lock.acquire() for lock in locks)
    for lock in locks:
        lock.release()


def test_failed_write_changes_nothing(store):
    store.write([("a", "x", 1)])
    with pytest.raises(TypeError):
        store.write([("a", "x", 2), ("a", "y", object())])
    assert store.get_all("a") == {"x": 1}


def test_concurrent_first_writes_all_succeed(url, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: open_store(url, tmp_path, None).write([("a", key, key)]), "wxyz"))
    assert open_store(url, tmp_path, None).get_all("a") == {key: key for key in "wxyz"}


def test_lock_is_exclusive_and_released_when_its_holder_is_killed(url, store, tmp_path):
    command = [sys.executable, "-c", LOCK_HOLDER, url, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "True\n"
        assert (store.create_lock("x").acquire(), store.create_lock("y").acquire()) == (False, True)
        holder.kill()
    lock = store.create_lock("x")
    wait_until(lock.acquire, timeout=2)
    store.write([("a", "x", 1)], [lock])
    lock.release()
    assert store.create_lock("x").acquire()


def test_newer_format_is_rejected(url, store, tmp_path, monkeypatch):
    with monkeypatch.context() as newer_release:
        for module in ("streamdag.state.store", type(store).__module__):
            newer_release.setattr(f"{module}.FORMAT_VERSION", FORMAT_VERSION + 1)
        store.write([("a", "x", 1)])
    with raises_error("state-format-unsupported", FORMAT_VERSION + 1):
        open_store(url, tmp_path, None).get_all("a")
    with raises_error("state-format-unsupported"):
        store.write([("a", "x", 2)])  # through a store that was opened before the upgrade
