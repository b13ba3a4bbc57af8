"""Which values are redacted, in process."""

import re

import pytest

from streamdag import redaction
from streamdag.errors import StreamdagError, format_value
from streamdag.redaction import redact, split_outside_secrets
from streamdag.sdk.dumps.public_descriptor import redact_descriptor
from streamdag.spec.secrets import register_definition_secrets
from streamdag.storage.addresses import INCOMPLETE_URL, expand_address, redact_address
from streamdag.storage.credentials import register_environment, register_headers
from streamdag.storage.urls import strip_url

TOKEN = "k9Xw2pLq7RtZ4mVb"


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(redaction.registry, "_encodings", {})
    monkeypatch.setattr(redaction.registry, "_encodings_by_anchor", {})
    monkeypatch.setattr(redaction.registry, "public_values", set())


@pytest.mark.parametrize(
    ("address", "value", "text", "expected"),
    [
        ("https://ann:hunter2@h/a", "", "GET https://ann:hunter2@h/a: hunter2", "GET https://h/a: ***"),
        ("https://ann:pw@h/a", "", "https://ann:pw@h/a in pwd", "https://h/a in pwd"),
        (f"https://{TOKEN}@h/a", "", f"user {TOKEN}", "user ***"),
        (f"https://h/a?{TOKEN}", "", f"url: /a?{TOKEN} ({TOKEN})", "url: /a (***)"),
        ("https://h/a?format=csv&page=1", "", "https://h/a?format=csv&page=1: csv page 1", "https://h/a: csv page 1"),
        ("https://h/a?country=Netherlands&day=2024-01-31", "", "'Netherlands', 2024-01-31", None),
        ("https://h/a?key=shoes", "", "http://shop/?key=shoes", None),
        ("postgresql://postgres:postgres@h/d", "", 'no database "postgres" at postgresql://h', None),
        ("postgresql://ann:password@h/d", "", "sent password, passwords", "sent ***, passwords"),
        ("postgresql://ann:post@h/d", "", "post to postgresql://h/d", "*** to postgresql://h/d"),
        ("https://h/{secret.V}/a?page=1", TOKEN, f"GET https://h/{TOKEN}/a?page=1", "GET https://h/***/a"),
        ("https://h/{secret.V}/a?page=1", TOKEN, f"next=h%2F{TOKEN}%2Fa%3Fpage%3D1", "next=h/***/a"),
        ("https://h/{secret.V}/a", "secret", "sent secret", "sent ***"),
        ("https://h/a?k={secret.V}", "4711", "sent 4711, not 47110", "sent ***, not 47110"),
        ("https://h/a?page={secret.V}", "1", "Step 1, line 1", None),
        ("postgresql://ann:swordfish@h/d", "", "swordfish, swordfishes", "***, swordfishes"),
        (f"mssql:///?odbc_connect=UID%3Dann%3BPWD%3D{TOKEN}", "", f"UID=ann;PWD={TOKEN}", "***"),
        ("env://V", "data.csv", "data.csv, line 3", None),
        ("env://V", "/srv/exports/2024a/orders", "/srv/exports/2024a/orders", None),
        ("env://V", f"https://h/hook/{TOKEN}", f"https://h/hook/{TOKEN} or /hook/{TOKEN}", "env://V or /hook/***"),
        ("env://V", f"host=h password='{TOKEN}'", f"bad {TOKEN}", "bad ***"),
        ("env://V", f"postgresql:/ann:{TOKEN}@h/d", f"bad {TOKEN}", "bad ***"),
        ("env://V", TOKEN, f"no file {TOKEN}", "no file env://V"),
        ("https://h/{secret.V}/a", "my-secret-token", "/my-secret-token/a", "/***/a"),
    ],
)
def test_address_registers_its_secrets_and_no_common_value(address, value, text, expected):
    expand_address(address, {"V": value})
    assert redact(text) == (expected or text)
    assert str(StreamdagError(text)) == (expected or text)


@pytest.mark.parametrize(
    "step",
    [
        {"exec": f"psql --dbname=postgresql://ann:{TOKEN}@h/d"},
        {"exec": ["curl", f"--url=https://h/a?token={TOKEN}"]},
        {"code": f"connect('postgresql://ann:{TOKEN}@h/d', timeout=1)"},
        {"run": "load", "parameters": {"http_headers": f"Authorization: Bearer {TOKEN}"}},
    ],
)
def test_credentials_inside_text_of_a_spec_are_secrets(step):
    register_definition_secrets({"pipeline": [step]})
    assert redact(f"sent {TOKEN}") == "sent ***"


def test_variable_is_a_secret_by_its_name_and_length():
    register_environment({"api_key": "abcdefgh", "PIN_KEY": "1234567", "REGION": "eu-central-1"})
    register_environment({"DATABASE_URL": f"postgresql://ann:{TOKEN}@h/d"})
    register_environment({"DSN": "host=db user=ann password=swordfish"})
    assert redact("host=db user=ann password=swordfish") == "host=db user=ann password=***"
    assert redact(["abcdefgh 1234567 eu-central-1", {TOKEN: 1}]) == ["*** 1234567 eu-central-1", {"***": 1}]


def test_short_text_is_redacted_among_many_secrets():
    register_environment({f"TOKEN_{index}": f"{index}x{TOKEN}y{index}" for index in range(200)})
    expand_address("https://ann:pw@h/a", {})
    assert redact([f"7x{TOKEN}y7", "a:pw@h"]) == ["***", "a:***@h"]


def test_each_line_of_a_private_key_is_a_secret():
    register_environment({"SSH_KEY": f"-----BEGIN KEY-----\n{TOKEN}\n{TOKEN[::-1]}\n"})
    assert redact(f"step: {TOKEN[::-1]}") == "step: ***"


def test_headers_are_secrets_unless_they_are_common():
    register_headers({"Authorization": "Basic YW5uOmh1bnRlcjI=", "Cookie": f"id={TOKEN}; a=1", "Accept": "text/csv"})
    assert redact(f"hunter2 YW5uOmh1bnRlcjI= {TOKEN} text/csv a=1") == "*** *** *** text/csv a=1"


def test_truncated_and_overlapping_secrets_are_redacted():
    register_environment({"A_TOKEN": TOKEN, "B_TOKEN": TOKEN[8:] + "Jd83hs"})
    assert redact(f"{TOKEN[:9]}… ...{TOKEN[-7:]} {TOKEN}Jd83hs {TOKEN[:7]}") == "***… ...*** *** ***"
    assert TOKEN[:3] not in format_value("x" * 75 + TOKEN)


@pytest.mark.parametrize("length", range(40, 80, 3))
def test_log_line_is_never_split_inside_a_secret(length):
    register_environment({"A_TOKEN": TOKEN})
    line = f"{TOKEN}.".encode() * 20
    start, remainder = split_outside_secrets(line[:length])
    assert start + remainder == line[:length]
    assert redact(start.decode()) + redact((remainder + line[length:]).decode()) == "***." * 20


@pytest.mark.parametrize(
    ("address", "stored_pattern", "stripped"),
    [
        (
            "postgresql://ann:p/w@h/d?sslmode=require&password=x",
            r"postgresql://h/d\?sslmode=require&password=",
            "postgresql://h/d",
        ),
        (f"https://h/a.zip?x=1&sig={TOKEN}#b.csv", r"https://h/a.zip\?x=1&sig=~~\w{8}#b.csv", "https://h/a.zip#b.csv"),
        (f"https://h/R&D2024q1.csv;session={TOKEN}", r"https://h/R&D2024q1.csv;session=~~\w{8}", None),
        ("s3://bucket/day-?.csv", r"s3://bucket/day-\?.csv", None),
    ],
)
def test_stored_and_stripped_forms_of_an_address(address, stored_pattern, stripped):
    assert re.fullmatch(stored_pattern, redact_address(address))
    assert redact_address(redact_address(address)) == redact_address(address)
    assert strip_url(address) == (stripped or address)


def test_descriptor_keeps_its_metadata_and_structure():
    register_environment({"SORT_KEY": "customer_id", "DB_PASSWORD": "postgres", "A_TOKEN": TOKEN})
    expand_address("https://h/a?format=csv", {})
    expand_address("https://h/b?code=GDP2024", {})
    field = {"name": "customer_id", "title": "customer_id", "constraints": {"enum": ["postgres"]}}
    resource = {"name": "postgres", "path": "postgres.csv", "schema": {"fields": [field], "primaryKey": "customer_id"}}
    package = {
        "description": 'From postgres: <a href="https://h/call?pwd=abc">a</a>, https://h/a?format=csv, a://b:c d@e',
        "title": "GDP2024 figures",
        "homepage": f"https://h/watch?v={TOKEN[::-1]}",
        "resources": [resource],
    }
    assert redact_descriptor(package, {"postgres"}, pytest.fail) == package
    field["description"] = f'Bearer "{TOKEN}"'
    [redacted_resource] = redact_descriptor(package, {"postgres"}, pytest.fail)["resources"]
    assert redacted_resource == {
        **resource,
        "schema": {**resource["schema"], "fields": [{**field, "description": 'Bearer "***"'}]},
    }


@pytest.mark.parametrize(
    ("url", "is_copied", "expected_url", "is_incomplete"),
    [
        ("https://ann:pw@h/a?format=csv", True, "https://h/a", False),
        ("https://h/a?format=csv&page=1", False, "https://h/a?format=csv&page=1", False),
        ("https://h/a?token={secret.TOKEN}", False, "https://h/a?token={secret.TOKEN}", False),
        ("https://ann:p/w@h/a", False, "https://h/a", False),
        (f"https://h/a?format=csv&id={TOKEN}", False, "https://h/a", True),
        ("https://h/a?x=my-secret-value", False, "https://h/a", True),
    ],
)
@pytest.mark.parametrize("key", ["dpp:streamedFrom", "path", "url"])
def test_published_address_has_no_credentials(key, url, is_copied, expected_url, is_incomplete):
    notices = []
    package = {"resources": [{"name": "t", key: url}], "sources": [{"path": "ftp://bob:pw@h/a"}]}
    public_package = redact_descriptor(package, ["t"] if is_copied else [], notices.append)
    [resource] = public_package["resources"]
    assert (resource[key], INCOMPLETE_URL in resource) == (expected_url, is_incomplete)
    assert len(notices) == (not is_copied and url != expected_url)
    assert public_package["sources"] == [{"path": "ftp://h/a"}]
