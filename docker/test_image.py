"""`make image-test`: build the image with buildah, and use it as `docker run` would. It needs root, but no daemon.

The base is BASE if that is set, and otherwise Debian from debootstrap with conda-forge's Python from micromamba.
"""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support.project import REPOSITORY, wait_until
from support.servers import find_free_port, run_redis_server

OWNER_UID = 4321
DEFAULT_UID = 1000  # the image's user, for a volume that belongs to root
PYTHON_PREFIX = "/opt/python"
LOCAL_CERTIFICATES = "/usr/local/share/ca-certificates"
BASE_ENVIRONMENT = {
    "PATH": f"{PYTHON_PREFIX}/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "SSL_CERT_FILE": "/etc/ssl/certs/ca-certificates.crt",  # conda-forge's OpenSSL would ignore Debian's store
}
# Under chroot a container shares its caller's /dev, so the caller mounts a /dev/shm of Docker's size in a namespace.
LIMIT_SHM_COMMAND = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=64m shm /dev/shm && exec "$@"', "sh"]


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    directory = tmp_path_factory.mktemp("containers")
    os.environ.update(BUILDAH_ISOLATION="chroot", STORAGE_DRIVER="vfs")
    yield ["buildah", "--root", directory / "root", "--runroot", directory / "run"]
    shutil.rmtree(directory)


def check_output(*command):
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    assert result.returncode == 0, result.stdout
    return result.stdout.strip()


def build_base_image(buildah, root):
    """Build a substitute for python:3.15-slim in the directory `root`, and return its id."""
    check_output("debootstrap", "--variant=minbase", "trixie", root)
    prefix = ["--prefix", f"{root}{PYTHON_PREFIX}", "--relocate-prefix", PYTHON_PREFIX, "--always-copy"]
    check_output(
        "micromamba", "create", "--yes", *prefix, "--override-channels", "--channel", "conda-forge", "python=3.15"
    )
    # A proxy in front of PyPI may need the host's certificate authorities.
    with suppress(FileNotFoundError):
        shutil.copytree(LOCAL_CERTIFICATES, f"{root}{LOCAL_CERTIFICATES}")
    for package in root.glob("var/cache/apt/archives/*.deb"):
        package.unlink()
    container_name = check_output(*buildah, "from", "scratch")
    check_output(*buildah, "add", container_name, root, "/")
    check_output(
        *buildah, "config", *(f"--env={name}={value}" for name, value in BASE_ENVIRONMENT.items()), container_name
    )
    shutil.rmtree(root)
    return check_output(*buildah, "commit", "--quiet", "--rm", container_name)


@pytest.fixture(scope="module")
def container(buildah, tmp_path_factory):
    base = os.environ.get("BASE") or build_base_image(buildah, tmp_path_factory.mktemp("base") / "root")
    check_output(
        *buildah, "build", "--format", "docker", "--build-arg", f"BASE={base}", "--tag", "streamdag", REPOSITORY
    )
    print(check_output(*buildah, "images"), file=sys.__stdout__)
    config = json.loads(check_output(*buildah, "inspect", "--type", "image", "streamdag"))["Docker"]["config"]
    return Container(buildah, check_output(*buildah, "from", "--pull-never", "streamdag"), config)


class Container:
    def __init__(self, buildah, name, config):
        self._buildah = buildah
        self._name = name
        self._config = config

    def build_command(self, directory, *arguments, entrypoint=None, **variables):
        options = ["--volume", f"{directory}:/pipelines"]
        options += (f"--env={name}={value}" for name, value in variables.items())
        command = [*(entrypoint or self._config["Entrypoint"]), *arguments]
        return [*LIMIT_SHM_COMMAND, *self._buildah, "run", *options, self._name, "--", *command]

    def is_healthy(self, init_process):
        """Run the health check as `docker exec` would, in the root directory of `init_process`."""
        command = ["chroot", f"/proc/{init_process.pid}/root", *self._config["Healthcheck"]["Test"][1:]]
        environment = dict(assignment.split("=", 1) for assignment in self._config["Env"])
        return subprocess.run(command, env=environment).returncode == 0


def copy_examples(tmp_path, owner):
    """Copy the tracked files of pipelines/ to a directory that belongs to `owner`, and return it."""
    directory = tmp_path / "pipelines"
    for name in check_output("git", "-C", REPOSITORY / "pipelines", "ls-files").splitlines():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / "pipelines" / name, directory / name)
    check_output("chown", "-R", f"{owner}:{owner}", directory)
    return directory


@pytest.mark.parametrize("owner", [OWNER_UID, 0])
def test_examples_are_listed_and_run_as_non_root_user(container, tmp_path, owner):
    directory = copy_examples(tmp_path, owner)
    assert "(*)" in check_output(*container.build_command(directory))
    check_output(*container.build_command(directory, "run", "all"))
    listing = check_output(*container.build_command(directory))
    assert "- ./bookshop" in listing
    assert "(E)" not in listing
    expected_uid = owner or DEFAULT_UID
    assert {path.stat().st_uid for path in directory.rglob("datapackage.json")} >= {expected_uid}
    assert {path.stat().st_uid for path in (directory / ".streamdag").rglob("*")} == {expected_uid}


def test_large_table_runs_with_default_shm_and_all_extras_are_installed(container, tmp_path):
    (tmp_path / "t.csv").write_text("id,text\n" + "".join(f"{row},{'x' * 90}\n" for row in range(2_000_000)))
    extras = "import celery, dataflows, deltalake, psycopg, pyiceberg, redis, s3fs, uvicorn, xlrd, xlsxwriter"
    code = f"{extras}\nfrom datapackage_pipelines.wrapper import process\nprocess()"
    steps = [
        {"run": "load", "parameters": {"from": "t.csv"}},
        {"code": code},
        {"run": "sort", "parameters": {"sort-by": "{id}"}},
        {"run": "dump_to_path", "parameters": {"out-path": "out"}},
    ]
    (tmp_path / "pipeline-spec.yaml").write_text(json.dumps({"large": {"pipeline": steps}}))
    df_output = check_output(*container.build_command(tmp_path, "--output=size", "/dev/shm", entrypoint=["df"]))
    assert df_output.split()[-1] == "65536"
    assert '"count_of_rows": 2000000' in check_output(*container.build_command(tmp_path, "run", "./large"))


def is_responding(url):
    with suppress(OSError), urllib.request.urlopen(url) as response:
        return response.status == 200
    return False


@pytest.mark.parametrize("uses_redis", [False, True])
def test_server_runs_dirty_pipelines_reports_health_and_stops_cleanly(container, tmp_path, uses_redis):
    directory = copy_examples(tmp_path, OWNER_UID)
    port = find_free_port()
    services = ["serve", "scheduler", "worker"] if uses_redis else ["serve", "scheduler"]
    with run_redis_server(tmp_path) as host:
        variables = {"STREAMDAG_HOST": "127.0.0.1", **({"DPP_REDIS_HOST": host} if uses_redis else {})}
        command = container.build_command(directory, "server", "--port", str(port), **variables)
        with subprocess.Popen(command) as buildah_process:
            try:
                wait_until(lambda: is_responding(f"http://127.0.0.1:{port}/"), 120)
                wait_until(lambda: any(directory.glob("bookshop/**/datapackage.json")), 120)
                container_processes = psutil.Process(buildah_process.pid).children(recursive=True)
                init_process = next(process for process in container_processes if process.name() == "tini")
                uids = set()
                for process in (init_process, *init_process.children(recursive=True)):
                    with suppress(psutil.NoSuchProcess):
                        uids.update(process.uids())
                heartbeat_directory = Path(f"/proc/{init_process.pid}/root/tmp")
                wait_until(lambda: all((heartbeat_directory / service).exists() for service in services))
                assert container.is_healthy(init_process)
                service_processes = init_process.children()[0].children()
                [scheduler_process] = [process for process in service_processes if "scheduler" in process.cmdline()]
                scheduler_process.suspend()
                os.utime(heartbeat_directory / "scheduler", (0, 0))
                is_healthy = container.is_healthy(init_process)
                scheduler_process.resume()
                assert not is_healthy
            finally:
                for process in psutil.Process(buildah_process.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        if process.name() == "tini":
                            process.terminate()
            assert buildah_process.wait(10) == 0
            assert uids == {OWNER_UID}
    _, alive_processes = psutil.wait_procs(container_processes, 2)
    assert not alive_processes
    assert not [*directory.rglob(".streamdag-*"), *directory.glob(".streamdag/runs/*")]
