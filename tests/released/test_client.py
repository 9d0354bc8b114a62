"""The client of 1.0.0, taken from the history, works with today's service."""

import io
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.environment import ROOT
from tests.support.server import clean_environment

RELEASE = "25a06d6"
SPEECH = {"task_type": "speech", "model": "whisper", "audio_seconds": 2.5, "min_vram": 8, "fee": str(2**200)}
"""It outranks every other task, and the released client can neither run it nor read its size."""
PROGRAM = Path(__file__).with_name("client_program.py")


@pytest.fixture
def released_source(tmp_path):
    command = ["git", "archive", "--format=zip", RELEASE, "src"]
    archive = shutil.which("git") and subprocess.run(command, cwd=ROOT, capture_output=True).stdout
    if not archive:
        pytest.skip(f"needs git and a checkout whose history has the commit {RELEASE}")
    zipfile.ZipFile(io.BytesIO(archive)).extractall(tmp_path / "released")
    return tmp_path / "released" / "src"


def test_every_verb_of_the_released_client_works(released_source, serve):
    server = serve(token="secret-of-the-test")
    server.post("/v2/tasks", SPEECH)
    environment = clean_environment() | {"PYTHONPATH": str(released_source)}
    run = subprocess.run([sys.executable, PROGRAM, server.url], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert Path(run.stdout.strip()).is_relative_to(released_source)
