"""A task type is one file and a registry line."""

import shutil
from pathlib import Path

import pytest

import tasktime

SPEECH = """
from typing import ClassVar

from tasktime.domain.task_types.base import TaskType, Term, Workload, check_dimensions


class SpeechWorkload(Workload, frozen=True, kw_only=True):
    task_type: ClassVar[str] = "speech"
    audio_seconds: int = 30

    def __post_init__(self):
        check_dimensions(self)

    def _features(self, output):
        return 1.0, float(self.audio_seconds)


SPEECH = TaskType(
    workload=SpeechWorkload,
    terms=(Term("overhead", "overhead_seconds", 5, "s fixed"), Term("audio", "seconds_per_second", 1, "s a second")),
    model_argument="model",
    count_arguments={"audio_seconds": ("length",)},
)
"""


def test_a_new_task_type_is_imported_learned_queued_and_shown(serve, monkeypatch, tmp_path):
    folder = (
        Path(shutil.copytree(Path(tasktime.__file__).parent, tmp_path / "src" / "tasktime")) / "domain" / "task_types"
    )
    (folder / "speech.py").write_text(SPEECH)
    registry = (folder / "__init__.py").read_text()
    (folder / "__init__.py").write_text(
        registry.replace("sd, video", "sd, speech, video").replace("VIDEO", "VIDEO, speech.SPEECH")
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "src"))
    rows = "".join(f"whisper,G,8,{length},{2 + length / 4}\n" for length in range(10, 130, 10))
    Path("t.csv").write_text("model,gpu_name,gpu_vram,audio_seconds,duration_seconds\n" + rows)

    server = serve(None, "--load", "t.csv")
    coefficients = server.get("/v2/models/speech/execution-time", model="whisper", min_vram=8)
    assert coefficients == pytest.approx({"overhead_seconds": 2, "seconds_per_second": 0.25}, rel=0.05)
    task = server.post(
        "/v2/tasks", {"task_type": "speech", "task_args": {"model": "whisper", "length": 40}, "min_vram": 8, "fee": 1}
    )
    assert round(server.get(f"/v2/tasks/{task['task_id']}")["estimated_seconds"]) == 12
    for page, text in {
        "/": "s a second",
        "/calculator?task_type=speech": "audio seconds",
        "/metrics": "seconds_per_second",
        "/openapi.json": "audio_seconds",
    }.items():
        assert text in server.http.get(page).text
