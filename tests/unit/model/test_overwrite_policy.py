import pytest

from streamdag.model.overwrite_policy import OverwritePolicy


@pytest.mark.parametrize(
    ("until", "target", "is_allowed"),
    [
        ("2024-01-30T07:00:00+00:00", "out/2024-01-30", False),
        ("2024-01-30T07:00:00+00:00", "out/20240130/hour=06", True),
        ("2024-01-31T06:00:00+00:00", "out/2024-01", False),
        ("2024-01-31T06:00:00+00:00", "out/2024-01-31.zip", True),
    ],
)
def test_target_must_separate_window_bounds(until, target, is_allowed):
    policy = OverwritePolicy(window=("2024-01-30T06:00:00+00:00", until))
    assert (policy.find_package_violation(target) is None) == is_allowed
