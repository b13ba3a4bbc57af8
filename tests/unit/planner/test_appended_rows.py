import pytest

from streamdag.model.time_ranges import ALL_TIMES
from streamdag.planner.appended_rows import find_appended_times

DAY = 86_400
START = 1_704_067_200  # 2024-01-01 in UTC
HOUR = 3600


@pytest.mark.parametrize(
    ("prefix", "appended", "expected"),
    [
        (b"at\n", b"2024-01-01\n", {(START - HOUR, START - HOUR + DAY)}),
        (b"at\n", b"2024-01-01T01:00:30+01:00\n", {(START, START + 60)}),
        (b"at\n", b"2024-01-01 01:00\n", {(START, START + 60), (START + HOUR, START + HOUR + 60)}),
        (b"at,v\n2024-01-01T00:00Z,1", b"5\n", {(START, START + 60)}),
        (b"at,v\n2024-01-01T00:00Z,1", b"\n", set()),
        (b"at\n", b"02/01/2024\n", set()),
        (b"at\n", b"1704153600\n", set()),
        (b"code,name\n", b"fr,France\n", {ALL_TIMES}),
        (b"\0", b"\0 2024", {ALL_TIMES}),
        (b"", b"at,v\n", set()),
        (b"", b"PAR1\0\n\0", set()),
    ],
)
def test_times_of_appended_rows(tmp_path, prefix, appended, expected):
    (tmp_path / "t").write_bytes(prefix + appended)
    assert find_appended_times(str(tmp_path / "t"), len(prefix), "Europe/Paris") == expected
