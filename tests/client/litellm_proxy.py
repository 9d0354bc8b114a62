"""The real LiteLLM proxy, in its own process.

It pins many packages, so it may have an environment of its own: TEST_LITELLM_PROXY then names its `litellm` command.
That environment needs tasktime's dependencies too.
"""

import importlib.util
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

import tasktime
from tests.support.environment import eventually, free_port, missing
from tests.support.server import clean_environment

KEY = "sk-key-of-the-tests-0123456789"
KUBERNETES = {"TASKTIME_PORT": "tcp://10.0.0.1:8765", "TASKTIME_SERVICE_HOST": "10.0.0.1"}
"""What Kubernetes sets in every pod beside a service named tasktime."""
CALLBACK = """
from tasktime import Gpu
from tasktime.client.litellm import TasktimeCallback

callback = TasktimeCallback({url!r}, gpu=Gpu("Stand-in", vram=24), set_timeouts=True, route=True)
"""


def deployment(group, model, server, **parameters):
    return {
        "model_name": group,
        "litellm_params": {"model": model, "api_base": server.url, "api_key": "x"} | parameters,
    }


def _command():
    if named := os.environ.get("TEST_LITELLM_PROXY"):
        return named
    if not (importlib.util.find_spec("litellm") and importlib.util.find_spec("apscheduler")):
        missing("litellm[proxy], or TEST_LITELLM_PROXY")
    return Path(sys.executable).with_name("litellm")


class Proxy:
    """With no `service_url`, it runs without our callback."""

    def __init__(self, folder, service_url, deployments, **router_settings):
        settings = {
            "model_list": deployments,
            "router_settings": {"num_retries": 0, "disable_cooldowns": True} | router_settings,
            "general_settings": {"master_key": KEY},
        }
        if service_url:
            (folder / "timing.py").write_text(CALLBACK.format(url=service_url))
            settings["litellm_settings"] = {"callbacks": "timing.callback"}
        (folder / "config.yaml").write_text(json.dumps(settings))
        port, self.log = free_port(), folder / "proxy.log"
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers={"Authorization": f"Bearer {KEY}"}, timeout=60
        )
        command = [_command(), "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)]
        environment = clean_environment() | KUBERNETES | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        if "TEST_LITELLM_PROXY" in os.environ:
            environment["PYTHONPATH"] = str(Path(tasktime.__file__).parents[1])
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            eventually(self._answers, 180)
        except BaseException:
            self.close()
            raise

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return self.http.get("/health/liveliness").is_success

    def close(self):
        self.http.close()
        self.process.kill()
        self.process.wait()
