"""A real Ollama with two small models. `.ci/run` sets up both."""

import os
import subprocess
from contextlib import suppress

import httpx
import pytest

from tests.support.environment import eventually, free_port, missing, program


@pytest.fixture(scope="session")
def ollama(tmp_path_factory):
    binary = program("ollama")
    models = os.environ.get("TEST_OLLAMA_MODELS") or missing("TEST_OLLAMA_MODELS, a folder of Ollama models")
    address, home = f"127.0.0.1:{free_port()}", tmp_path_factory.mktemp("ollama")
    settings = {"HOST": address, "MODELS": models, "NO_CLOUD": "1", "MAX_LOADED_MODELS": "1"}
    environment = os.environ | {f"OLLAMA_{name}": value for name, value in settings.items()} | {"HOME": str(home)}

    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{address}/api/tags").is_success

    with (
        (home / "log").open("wb") as log,
        subprocess.Popen([binary, "serve"], env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            eventually(answers)
            yield f"http://{address}"
        finally:
            process.terminate()
