"""Learning cannot change without raising `ALGORITHM_VERSION`, and under `relay` it cannot change at all."""

import json

import pytest

from tests.released.answers import FILES, answers

ADVICE = {
    "adaptive": "if learning was meant to change, raise ALGORITHM_VERSION and run python -m tests.released.answers",
    "relay": "the relay policy gives the same answers in every version",
}


def about(value):
    return pytest.approx(value, rel=1e-6, abs=1e-15) if type(value) in (int, float) else value


@pytest.mark.parametrize("policy", FILES)
def test_the_answers_are_those_recorded_for_this_version(policy):
    assert FILES[policy].exists(), "record this version with python -m tests.released.answers"
    recorded, actual = json.loads(FILES[policy].read_text()), answers(policy)
    assert actual.keys() == recorded.keys(), ADVICE[policy]
    for question, expected in recorded.items():
        assert actual[question] == [about(value) for value in expected], f"{question}: {ADVICE[policy]}"
