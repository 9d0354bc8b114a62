"""The client of each release, taken from the history, works with today's service."""

import io
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.released.make_store import TASK_TYPES
from tests.support.environment import ROOT
from tests.support.server import clean_environment

FOLDER = Path(__file__).parent
PROGRAMS = [("25a06d6", "client_program.py"), ("8172a53", "client_program.py"), ("8172a53", "client_program_1_1.py")]
SPEECH = {"task_type": "speech", "model": "whisper", "audio_seconds": 2.5, "min_vram": 8, "fee": str(2**200)}
"""It outranks every other task, and a program for 1.0.0 can neither run it nor read its size."""


@pytest.fixture
def released_source(release, tmp_path):
    command = ["git", "archive", "--format=zip", release, "src"]
    archive = shutil.which("git") and subprocess.run(command, cwd=ROOT, capture_output=True).stdout
    if not archive:
        pytest.skip(f"needs git and a checkout whose history has the commit {release}")
    zipfile.ZipFile(io.BytesIO(archive)).extractall(tmp_path / "released")
    return tmp_path / "released" / "src"


@pytest.mark.parametrize(("release", "program"), PROGRAMS)
def test_every_verb_of_the_released_client_works(program, released_source, serve):
    server = serve(token="secret-of-the-test", task_types=json.dumps(TASK_TYPES))
    server.post("/v2/tasks", SPEECH)
    environment = clean_environment() | {"PYTHONPATH": str(released_source)}
    run = subprocess.run(
        [sys.executable, FOLDER / program, server.url], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert Path(run.stdout.strip()).is_relative_to(released_source)
