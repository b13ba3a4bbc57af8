"""Injects secrets through every supported source, leaks them from user code, and searches all files and output."""

import base64
import json
import random
import string
import sys
from urllib.parse import quote

import pytest

from support.project import dump, load, step, wait_until

# Expressions of `secret`, whose values user code leaks.
ENCODINGS = [
    "secret",
    "repr([secret])",
    "repr(secret.encode())",
    "json.dumps({'secret': secret})",
    "repr(json.dumps(secret))",
    "quote(secret, safe='')",
    "urlencode({'q': secret})",
    "base64.b64encode(f'ann:{secret}'.encode()).decode()",
    "base64.b64encode(f'anna:{secret}'.encode()).decode()",
]
TRUNCATIONS = ["secret[:14] + '…'", "format_value('x' * 62 + secret)", "reprlib.repr(secret + 'x' * 40)"]
READS = [
    "os.environ[{name!r}]",
    "os.getenv({name!r})",
    "dict(os.environ)[{name!r}]",
    "os.environ.copy()[{name!r}]",
    "os.environb[{name!r}.encode()].decode()",
    "subprocess.check_output(['printenv', {name!r}]).decode().removesuffix('\\n')",
]
IMPORTS = """
import base64, json, os, reprlib, subprocess, sys
from urllib.parse import quote, urlencode
from streamdag.errors import format_value
"""


class SecretFactory:
    """Each secret has two random halves, which are searched for, around characters that encodings change."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.secrets = []

    def create_secret(self, special_characters=" '\"\\/+%&=é@:"):
        first, last = ("".join(self.random.choices(string.ascii_letters, k=9)) + "7" for _ in range(2))
        self.secrets.append(first + "".join(self.random.choices(special_characters, k=3)) + last)
        return self.secrets[-1]

    def create_leak(self, expression):
        """Return code that prints the value of `expression`, and leaves its encodings in `leaks`."""
        return (
            f"{IMPORTS}secret = {expression}\n"
            f"leaks = [{', '.join(self.random.sample(ENCODINGS, 4))}]\n"
            f"print('leaked', *leaks, {self.random.choice(TRUNCATIONS)}, sep='\\n')\n"
        )

    def create_read(self, name):
        return self.random.choice(READS).format(name=name)

    def find_secrets(self, data):
        def list_markers(secret):
            # Three alignments of base64, without the characters that depend on adjacent bytes.
            encoded_halves = (base64.b64encode(secret[offset:10].encode())[:8] for offset in range(3))
            return [secret[:10].encode(), secret[-10:].encode(), *encoded_halves]

        return [secret for secret in self.secrets if any(marker in data for marker in list_markers(secret))]


@pytest.mark.parametrize("seed", range(2))
def test_injected_secrets_reach_no_file_or_output(project, web, seed):
    factory = SecretFactory(seed)
    web.pages["/t.csv"] = ("a\n1\n", {"ETag": '"1"'})
    project.write("t.csv", "a\n1\n")
    variable_names = ["API_TOKEN", "db_password", "ClientSecret", "SIGNING_KEY", "CHECK_TOKEN", "CACHED_KEY", "IN_URL"]
    project.environment |= {name: factory.create_secret() for name in variable_names}
    password, token, variable_password, variable_token = (quote(factory.create_secret(), safe="") for _ in range(4))
    spec_url = f"{web.url.replace('//', f'//ann:{password}@')}/t.csv?format=csv&code={token}"
    project.environment |= {
        "SOURCE": f"{web.url.replace('//', f'//ann:{variable_password}@')}/t.csv?x={variable_token}",
        "MALFORMED": f"host=db user=ann password={factory.create_secret('-')}",
        "IN_HEADER": factory.create_secret("-"),
        "OPENLINEAGE_URL": web.url,
        "OPENLINEAGE_API_KEY": factory.create_secret("-"),
        "STREAMDAG_HOOK_WAIT": "20",
    }
    wrapper = f"env INNER_TOKEN={factory.create_secret('-')} {{cmd}}"
    project.write(
        "dpp-runners.yaml", json.dumps({"there": {"kind": "wrapped-python", "parameters": {"wrapper": wrapper}}})
    )
    headers = {"Authorization": "Bearer {secret.IN_HEADER}", "X-Api-Key": factory.create_secret("-")}

    def create_step(name, expression, ending):
        receive = "from datapackage_pipelines.wrapper import ingest, spew\n_, package, resources = ingest()\n"
        return project.write_script(name, receive + factory.create_leak(expression) + ending)

    publish = "package[__file__[-6:]] = {'note': leaks}\nspew(package, resources, {'leaks': leaks, secret: 1})"
    fail = "raise RuntimeError(leaks)"
    addresses = "repr([[table['dpp:streamedFrom'], table.get('http_headers')] for table in package['resources']])"
    project.write("verify.py", factory.create_leak(factory.create_read("CHECK_TOKEN")) + "raise RuntimeError(leaks)")
    definitions = {
        "urls": [
            step("add_resource", name="literal", url=spec_url),
            step("add_resource", name="variable", url="env://SOURCE"),
            step("add_resource", name="template", url=web.url + "/t.csv?q={secret.IN_URL}"),
            {**step("add_resource", name="headers", url=f"{web.url}/t.csv", http_headers=headers), "cache": True},
            project.write_script(
                "show",
                "from datapackage_pipelines.wrapper import ingest, spew\n_, package, resources = ingest()\n"
                f"print({addresses})\nspew(package, resources, {{'addresses': {addresses}}})",
            ),
            step("stream_remote_resources"),
            step("add_resource", name="linked", url=spec_url),
            step("load", from_=spec_url, name="loaded", origin_field="origin"),
            dump("urls"),
        ],
        "published": [load(), create_step("publish", factory.create_read("API_TOKEN"), publish), dump("published")],
        "raised": [create_step("fail", factory.create_read("db_password"), fail)],
        "replayed": [
            load(),
            {
                **create_step(
                    "cached", "os.environ['CACHED_KEY']", "package['title'] = secret\nspew(package, resources)"
                ),
                "cache": True,
            },
            create_step("later", "package['title']", publish),
            dump("replayed"),
        ],
        "wrapped": [{**create_step("inner", "os.environ['INNER_TOKEN']", fail), "runner": "there"}],
        "program": [{"exec": [sys.executable, "-c", "import os, sys; sys.exit(os.environ['ClientSecret'])"]}],
        "long_line": [
            project.write_script(
                "long", "import os\nfor _ in range(9000): os.write(2, os.environb[b'SIGNING_KEY'])\nos._exit(3)"
            )
        ],
        "malformed": [step("load", from_="env://MALFORMED", table="t")],
        "missing": [step("load", from_=spec_url.replace("t.csv", "absent.csv"))],
        "invalid": [step("load", from_=[spec_url])],
    }
    pipelines = {name: {"pipeline": steps, "hooks": [web.url]} for name, steps in definitions.items()}
    pipelines["checked"] = {"pipeline": [load(), dump("checked")], "checks": [{"run": "verify"}]}
    project.write_pipelines(**pipelines)

    outputs = [project.run_command("run", "all", "--verbose", status=1)]
    assert outputs[0].count("leaked") >= 6
    outputs.append(project.run_command("run", "./urls,./replayed", "--verbose"))
    assert outputs[1].count("Resuming from the cache") == 2
    authorizations = {request["Authorization"] for request in web.request_headers}
    assert f"Bearer {project.environment['IN_HEADER']}" in authorizations
    assert project.read_output("data/template", "urls") == "a\n1\n"
    web.pages["/t.csv"] = ("a\n2\n", {"ETag": '"2"'})
    assert f"{web.url}/t.csv changed" in project.get_dirty_reasons("./urls")["./urls"]
    outputs += [
        project.run_command("plan"),
        project.run_command("lineage"),
        project.run_command("logs", "./raised", "--json"),
    ]
    wait_until(lambda: any(b"errorMessage" in post for post in web.posts))

    contents = {path.relative_to(project.root): data for path, data in project.read_files(".").items()}
    contents = {
        path: data for path, data in contents.items() if path.name not in ("pipeline-spec.yaml", "dpp-runners.yaml")
    }
    contents |= {f"output {index}": output.encode() for index, output in enumerate(outputs)}
    contents["posts"] = b"".join(web.posts)
    assert {name: secrets for name, data in contents.items() if (secrets := factory.find_secrets(data))} == {}
    for directory in ("urls", "published", "replayed"):
        assert project.read_descriptor(directory)["resources"]
