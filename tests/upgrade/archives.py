"""A fixture's archive: a project directory, and a manifest with its data in Redis and PostgreSQL."""

import json
import os
import subprocess
import tarfile
from pathlib import Path
from urllib.parse import urlsplit

import redis
from upgrade.relocation import ARCHIVED_ROOT, get_file_signatures, relocate, replace_all

from support.servers import Database, find_postgresql_directory

FIXTURES = Path(__file__).with_name("fixtures")
_MANIFEST = "manifest.json"


def configure_sqlite(project):
    project.environment["DPP_DB_ENGINE"] = "sqlite:///data.db"
    project.environment["SOURCE_ENGINE"] = "sqlite:///sources/source.db"


def configure_servers(project, redis_host, postgresql_url):
    """Give `project` its own key prefix in Redis, and a new PostgreSQL database."""
    name = f"upgrade_{os.urandom(6).hex()}"
    Database(f"{postgresql_url}/postgres")(f"create database {name}")
    project.write("streamdag.yaml", f"project: {name}\n")
    project.environment["STREAMDAG_STATE"] = f"redis://{redis_host}/0"
    # State holds a digest of these two variables, so the server's address goes in libpq's own.
    project.environment["DPP_DB_ENGINE"] = project.environment["SOURCE_ENGINE"] = "postgresql:///"
    server = urlsplit(postgresql_url)
    project.environment |= {
        "PGHOST": server.hostname,
        "PGPORT": str(server.port),
        "PGUSER": server.username,
        "PGPASSWORD": server.password,
        "PGDATABASE": name,
    }


def resolve_url(project, url):
    """Return the URL by which this process reaches the database that `project` calls `url`."""
    if url.startswith("sqlite:///"):
        return f"sqlite:///{project / url.removeprefix('sqlite:///')}"
    return "postgresql://{PGUSER}:{PGPASSWORD}@{PGHOST}:{PGPORT}/{PGDATABASE}".format_map(project.environment)


def pack_project(project, pipeline_ids, archive_path):
    """Archive `project`, whose files this rewrites."""
    root = project.root
    replacements = relocate(root, str(root), ARCHIVED_ROOT, pipeline_ids, get_file_signatures(root))
    manifest = {"pipelines": pipeline_ids, "stamps": get_file_signatures(root)}
    if "STREAMDAG_STATE" in project.environment:
        manifest["redis"] = _dump_redis(project, replacements)
        manifest["postgresql"] = replace_all(_dump_postgresql(project), replacements)
        (root / "streamdag.yaml").unlink()
        del manifest["stamps"]["streamdag.yaml"]
    (root / _MANIFEST).write_text(json.dumps(manifest, indent=1))
    archive_path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive_path, "w:xz") as archive:
        archive.add(root, ".", filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))


def unpack_project(archive_path, project):
    """Restore an archive into `project`, which is already configured."""
    with tarfile.open(archive_path) as archive:
        archive.extractall(project.root)
    manifest = json.loads((project / _MANIFEST).read_text())
    (project / _MANIFEST).unlink()
    replacements = relocate(project.root, ARCHIVED_ROOT, str(project.root), manifest["pipelines"], manifest["stamps"])
    if "redis" in manifest:
        _restore_redis(project, manifest["redis"], replacements)
        database = Database(resolve_url(project, project.environment["DPP_DB_ENGINE"]))
        database(replace_all(manifest["postgresql"], replacements))


def _connect_redis(project):
    """Return a client, and the prefix of the project's keys."""
    name = (project / "streamdag.yaml").read_text().split()[1]
    return redis.Redis.from_url(project.environment["STREAMDAG_STATE"], decode_responses=True), f"streamdag:{name}:"


def _dump_redis(project, replacements):
    client, prefix = _connect_redis(project)
    values = {}
    for key in sorted(client.scan_iter(f"{prefix}*")):
        if client.type(key) == "hash":
            value = {name: replace_all(record, replacements) for name, record in client.hgetall(key).items()}
        else:
            value = client.get(key)  # the format version, or a lease of the killed run
        values[key.removeprefix(prefix)] = value
    return values


def _restore_redis(project, values, replacements):
    client, prefix = _connect_redis(project)
    for key, value in values.items():
        if isinstance(value, dict):
            client.hset(prefix + key, mapping={name: replace_all(text, replacements) for name, text in value.items()})
        else:
            client.set(prefix + key, value)


def _dump_postgresql(project):
    command = [find_postgresql_directory() / "pg_dump", "--inserts", "--no-owner", "--no-privileges"]
    lines = subprocess.check_output(command, env=project.environment, text=True).splitlines()
    # Comments, session settings and psql's own commands depend on the server's version.
    return "\n".join(line for line in lines if line and not line.startswith(("--", "\\", "SET ", "SELECT pg_catalog")))
