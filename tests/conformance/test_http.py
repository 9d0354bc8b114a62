"""Relay's recorded answers, checked through the real service."""

from contextlib import closing

import pytest

from tasktime.client import Client
from tests.conformance.test_library import cases, check_scenario, own_answers, scenarios
from tests.support.server import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("server"), policy="relay")) as running:
        yield running


@pytest.mark.parametrize("case", cases("http.jsonl"), ids=lambda case: case["name"])
def test_the_public_endpoints_answer_as_relay_does(server, case):
    response, expected = server.http.get(case["path"]), case["expect"]
    actual = {"status": response.status_code, "body": response.json()}
    if case["kind"] == "binding":  # the details of Relay's answer are Go's own words
        assert (actual["status"], actual["body"]["message"]) == (expected["status"], expected["body"]["message"])
    assert actual == (expected if case["kind"] == "handler" else own_answers("http.jsonl")[case["name"]])


@pytest.mark.parametrize("steps", [s for s in scenarios() if s.id.startswith(("random_mix", "dtype_selection_sd"))])
def test_the_client_and_service_give_relays_numbers(serve, steps):
    with Client(serve(policy="relay").url) as client:
        check_scenario(client, steps)
