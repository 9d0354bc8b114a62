"""Units, search and miss rates."""

import pytest

from tasktime.presentation import units
from tasktime.presentation.misses import Misses
from tasktime.presentation.search import Search


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        (0.25, "0.25 s"),
        (90, "90 s"),
        (119.7, "2 min"),
        (121, "2 min 1 s"),
        (7199.9, "2 h"),
        (7500, "2 h 5 min"),
        (200_000, "2 d 8 h"),
        (-121, "−2 min 1 s"),
        (1e300, "1.2e+295 d"),
    ],
)
def test_durations_are_said_in_whole_units(seconds, words):
    assert units.duration(seconds) == words


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("CAFE", True),
        ("nvídia", True),
        ("80GB", True),
        ("80  gb", True),
        ("0 GB", False),
        ("a10 nvidia", True),
        ('"a10"', False),
        ('"nvidia a100"', True),
        ("“a100 nvidia”", False),
        ('"nvidia a100', True),
        (".*", False),
        ('""', True),
    ],
)
def test_search(text, found):
    assert Search(text).finds("café", "NVIDIA A100 (80 GB)") == found


@pytest.mark.parametrize(
    ("missed", "tasks", "target", "tone"),
    [(0, 50, 0.001, ""), (1, 50, 0.001, "warn"), (2, 50, 0.001, "bad"), (12, 1000, 0.01, "warn"), (9, 10, None, "")],
)
def test_a_miss_rate_is_bad_only_beyond_what_chance_explains(missed, tasks, target, tone):
    assert Misses(missed, tasks, target).tone == tone
