import pytest

from streamdag.dashboard.access import AccessDecision, AccessPolicy
from streamdag.errors import UsageError
from support.project import raises_error

CREDENTIAL_VARIABLES = ("DPP_BASIC_AUTH_USERNAME", "DPP_BASIC_AUTH_PASSWORD")


@pytest.mark.parametrize(
    ("bind_address", "headers", "expected"),
    [
        ("127.0.0.1", {"host": "localhost:5000"}, AccessDecision.FULL),
        ("::1", {"host": "[::1]:5000"}, AccessDecision.FULL),
        ("127.0.0.1", {"host": "127.0.0.1.example.test"}, AccessDecision.UNTRUSTED_HOST),
        ("127.0.0.1", {"host": "localhost.example.test:5000"}, AccessDecision.UNTRUSTED_HOST),
        ("127.0.0.1", {}, AccessDecision.UNTRUSTED_HOST),
        ("127.0.0.1", {"host": "localhost", "x-forwarded-for": "192.0.2.1"}, AccessDecision.RESTRICTED),
        ("0.0.0.0", {"host": "localhost"}, AccessDecision.RESTRICTED),
        ("192.0.2.1", {"host": "example.test"}, AccessDecision.RESTRICTED),
    ],
)
def test_access_without_password(bind_address, headers, expected):
    assert AccessPolicy(bind_address, {}).authorize_request(headers) is expected


@pytest.mark.parametrize("variable", CREDENTIAL_VARIABLES)
def test_incomplete_credentials_are_rejected(variable):
    with raises_error("missing-variable", *CREDENTIAL_VARIABLES) as raised:
        AccessPolicy("127.0.0.1", {variable: "x"})
    assert isinstance(raised.value, UsageError)
