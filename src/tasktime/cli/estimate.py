"""`tasktime estimate`"""

from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from tasktime.cli.flags import STORE_SETTINGS, Json, check_sizes, with_fields, with_settings
from tasktime.cli.output import say, show_json, show_table
from tasktime.codec.flat import read_question
from tasktime.codec.vocabulary import JOB_FIELDS, WORKER, Field
from tasktime.config import Config
from tasktime.domain.answers import Deadline, Estimate
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.workload import output_of
from tasktime.estimation import views
from tasktime.estimation.engine import Engine
from tasktime.presentation import units

_FIELDS = JOB_FIELDS | {
    "worker": WORKER,
    "task_args": Field("json", "The task's arguments as JSON, or @FILE, in place of the other fields"),
}


@with_settings(STORE_SETTINGS)
@with_fields(_FIELDS, "The job")
def estimate(*, as_json: Json = False, fields: dict[str, Any], config: Config) -> None:
    """Estimate, deadline and terms for one job. With no GPU named: every known GPU, fastest first."""
    from tasktime.cli import store

    if fields.get("task_args", "").startswith("@"):
        try:
            fields["task_args"] = Path(fields["task_args"][1:]).read_bytes()
        except OSError as error:
            raise InvalidInput("task_args", f"{error.filename} cannot be read: {error.strerror}") from None
    engine = store.learned(config)
    check_sizes(fields, engine.task_types)
    question = read_question({"task_type": _task_type(fields, engine)} | fields, engine.task_types)
    gpu, min_vram = question.gpu, question.min_vram
    answers: list[tuple[Gpu | None, Estimate, Deadline | None]] = [*views.on_each_gpu(engine, question)]
    if not gpu and (min_vram is not None or not answers):
        answers.insert(0, (None, engine.estimate(replace(question, min_vram=min_vram or 0)), None))
    if as_json:
        show_json([_as_json(*answer) for answer in answers])
        return
    mean = f"any of {min_vram} GB or more" if min_vram else "any"
    rows = [[gpu or mean, *_cells(estimate, deadline)] for gpu, estimate, deadline in answers]
    show_table(["GPU", ">Estimate", ">Typical", ">Deadline", "Terms", "Basis"], rows)
    if output_of(question.workload) == (None, None):
        assumed = engine.settings.default_max_new_tokens
        say(f"\nWith no --max-new-tokens, the estimate is for {assumed} tokens and the deadline for a long output.")


def _task_type(fields: dict[str, Any], engine: Engine) -> str:
    """The one type under which the model is known, else the one that the sizes suggest."""
    name = Model(fields["model"]).name if fields.get("model") else None
    known = [each for each in engine.task_types if name in views.model_names(engine, each.name)]
    return (known[0] if len(known) == 1 else engine.task_types.likeliest(fields)).name


def _as_json(gpu: Gpu | None, estimate: Estimate, deadline: Deadline | None) -> dict[str, Any]:
    limits = {name: deadline and getattr(deadline, name) for name in Deadline.__struct_fields__ if name != "basis"}
    return {"gpu_name": gpu and gpu.name, "gpu_vram": gpu and gpu.vram, **asdict(estimate), **limits}


def _cells(estimate: Estimate, deadline: Deadline | None) -> list[str]:
    timeout = units.duration(deadline.timeout_seconds if deadline else None) + (
        " (capped)" if deadline and deadline.capped else ""
    )
    terms = [
        f"{units.duration(seconds)} {cause}" for cause, seconds in estimate.terms.items() if abs(seconds) >= 0.0005
    ]
    return [
        units.duration(estimate.seconds),
        units.duration(estimate.typical_seconds),
        timeout,
        "\n".join(terms),
        str(estimate.basis),
    ]
