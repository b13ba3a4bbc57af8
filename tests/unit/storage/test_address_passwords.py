import pytest

from streamdag.storage.addresses import expand_address, redact_address
from support.project import raises_error


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:hun@ter2@127.0.0.1/d",
        "http://ann:hun/ter2@127.0.0.1/t.csv",
        "http://ann:hun[ter2@127.0.0.1/t.csv",
    ],
)
def test_password_that_would_parse_as_a_host_is_rejected(url):
    with raises_error("invalid-url", "escaped"):
        expand_address(url, {})
    assert "ter2" not in redact_address(url)


def test_unambiguous_at_sign_in_a_password_is_accepted():
    url = "http://ann:p@ss@127.0.0.1:80/a@b"
    assert expand_address(url, {}) == url
